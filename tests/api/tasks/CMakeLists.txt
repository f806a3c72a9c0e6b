evloom_add_test(coro_test
  SOURCES awaitables_test.cpp budget_test.cpp scheduler_test.cpp task_test.cpp
  LABELS threads)
evloom_add_test(composing_test
  SOURCES cancellation_model_test.cpp channel_test.cpp composing_test.cpp virtual_time_test.cpp
  LABELS threads)
if(NOT EVLOOM_SANITIZE STREQUAL thread)
  add_test(NAME Misuse.GivesAShortCompilerError
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/misuse ${CMAKE_CXX_COMPILER}
                   "-I$<JOIN:$<TARGET_PROPERTY:evloom,INTERFACE_INCLUDE_DIRECTORIES>,;-I>"
           COMMAND_EXPAND_LISTS)
endif()

if(EVLOOM_NET)
  evloom_add_test(coro_net_test SOURCES connection_test.cpp endpoints_test.cpp stall_test.cpp
                  LIBRARIES evloom::net)
  if(TARGET evloom::dns AND TARGET evloom::tls)
    find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
    target_sources(coro_net_test PRIVATE by_name_test.cpp ../../net/tls/authority.cpp)
    target_link_libraries(coro_net_test PRIVATE evloom::dns evloom::tls OpenSSL::Crypto)
  endif()
  if(EVLOOM_EXAMPLES)
    add_dependencies(coro_net_test example_echo_server)
    set_property(SOURCE endpoints_test.cpp PROPERTY COMPILE_DEFINITIONS
                 EVLOOM_ECHO_SERVER="$<TARGET_FILE:example_echo_server>")
  endif()
endif()
