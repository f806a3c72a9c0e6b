find_program(DNSMASQ dnsmasq PATHS /usr/sbin /usr/local/sbin)
evloom_add_test(dns_test SOURCES config_test.cpp dnsmasq_test.cpp hazards_test.cpp lifetime_test.cpp
                                 ports_test.cpp
                LIBRARIES evloom::dns LABELS net)
target_compile_definitions(dns_test PRIVATE DNSMASQ="$<$<BOOL:${DNSMASQ}>:${DNSMASQ}>")
if(EVLOOM_EXAMPLES)
  target_compile_definitions(dns_test PRIVATE RESOLVE_EXAMPLE="$<TARGET_FILE:example_resolve>")
  add_dependencies(dns_test example_resolve)
endif()
