add_library(example_module MODULE module.cpp)
set_target_properties(example_module PROPERTIES
  PREFIX "" OUTPUT_NAME module LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_libraries(example_module PRIVATE evloom::evloom)
evloom_limit_exports(example_module ${CMAKE_CURRENT_SOURCE_DIR}/module.map)

add_executable(example_module_host host.cpp)
set_target_properties(example_module_host PROPERTIES OUTPUT_NAME module_host)
target_link_libraries(example_module_host PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(example_module_host example_module evloom_plugins)
add_dependencies(evloom_examples example_module_host)
