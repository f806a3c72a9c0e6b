string(COMPARE NOTEQUAL "${EVLOOM_SANITIZE}" "" sanitized)

add_library(evloom_test_traces STATIC traces.cpp)
target_link_libraries(evloom_test_traces PUBLIC evloom_test_support)
target_compile_definitions(evloom_test_traces PUBLIC
  EVLOOM_TEST_PROGRAMS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
  EVLOOM_DROP_INS="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/evloom/compat"
  EVLOOM_NM="${CMAKE_NM}"
  EVLOOM_SANITIZED=${sanitized})

if(TARGET evloom_libev)
  add_subdirectory(libev)
endif()
if(TARGET evloom_libevent)
  add_subdirectory(libevent)
endif()
