evloom_add_test(coro_test SOURCES awaitables_test.cpp task_test.cpp LABELS threads)

if(EVLOOM_NET)
  evloom_add_test(coro_net_test SOURCES connection_test.cpp endpoints_test.cpp LIBRARIES evloom::net)
  if(EVLOOM_EXAMPLES)
    add_dependencies(coro_net_test example_echo_server)
    set_property(SOURCE endpoints_test.cpp PROPERTY COMPILE_DEFINITIONS
                 EVLOOM_ECHO_SERVER="$<TARGET_FILE:example_echo_server>")
  endif()
endif()
