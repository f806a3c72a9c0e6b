# A project of its own: copy this folder anywhere, and build it against an installed evloom.
cmake_minimum_required(VERSION 3.25)
project(evloom_example_plugin LANGUAGES C)

find_package(evloom REQUIRED)

add_library(example MODULE example.c)
target_link_libraries(example PRIVATE evloom::backend)
# evloom looks for *.so on every system.
set_target_properties(example PROPERTIES PREFIX "" SUFFIX .so C_STANDARD 99
                                         C_VISIBILITY_PRESET hidden)
