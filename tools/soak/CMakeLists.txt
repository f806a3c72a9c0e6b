if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(STATUS "evsoak is skipped: it needs Linux")
  return()
endif()

add_executable(evsoak connection.cpp main.cpp soak.cpp)
set_target_properties(evsoak PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/soak)
target_include_directories(evsoak PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(evsoak PRIVATE evloom::evloom Boost::program_options)
add_dependencies(evsoak evloom_plugins)

add_test(NAME evsoak.short COMMAND evsoak --seconds 4 --pause 1)
set_tests_properties(evsoak.short PROPERTIES SKIP_RETURN_CODE 77)
