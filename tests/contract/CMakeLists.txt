# The example plugin with two bad faults added. Building it as strict C99 also keeps backend.h so.
add_library(example_as_sound OBJECT ${PROJECT_SOURCE_DIR}/examples/plugin/example.c)
target_compile_definitions(example_as_sound PRIVATE evloom_backend_v1=sound_backend)
target_compile_options(example_as_sound PRIVATE -pedantic-errors)
target_link_libraries(example_as_sound PUBLIC evloom::backend)
set_target_properties(example_as_sound PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
evloom_add_plugin(treacherous SOURCES treacherous_plugin.c LIBRARIES example_as_sound
                  DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/treacherous)

evloom_add_test(contract_test SOURCES contract_test.cpp evinfo_test.cpp LIBRARIES evloom_contract)
add_dependencies(contract_test evinfo evloom_treacherous)
target_compile_definitions(contract_test PRIVATE
  EVLOOM_EVINFO="$<TARGET_FILE:evinfo>"
  EVLOOM_TREACHEROUS="$<TARGET_FILE_DIR:evloom_treacherous>"
  EVLOOM_CMAKE="${CMAKE_COMMAND}"
  EVLOOM_GENERATOR="${CMAKE_GENERATOR}"
  EVLOOM_C_COMPILER="${CMAKE_C_COMPILER}"
  EVLOOM_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  EVLOOM_BUILD_DIR="${PROJECT_BINARY_DIR}")
