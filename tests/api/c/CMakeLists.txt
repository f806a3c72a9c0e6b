evloom_add_test(c_api_tests SOURCES c_api_test.cpp module.c LIBRARIES evloom_test_footprint)
set_target_properties(c_api_tests PROPERTIES C_EXTENSIONS OFF)

add_test(NAME CAbi.IsAsReleased
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_abi ${CMAKE_C_COMPILER} $<TARGET_FILE:evloom>
                 ${PROJECT_BINARY_DIR}/api/evloom.3
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

if(EVLOOM_EXAMPLES)
  string(COMPARE NOTEQUAL "${EVLOOM_SANITIZE}" "" sanitized)
  target_sources(c_api_tests PRIVATE examples_test.cpp)
  add_dependencies(c_api_tests example_dlopen_host)
  target_compile_definitions(c_api_tests PRIVATE
    EVLOOM_LIBRARY="$<TARGET_FILE:evloom>"
    EVLOOM_DLOPEN_HOST="$<TARGET_FILE:example_dlopen_host>"
    EVLOOM_INSIDE_ASYNCIO="${PROJECT_SOURCE_DIR}/examples/inside_asyncio.py"
    EVLOOM_SANITIZED=${sanitized})
endif()
