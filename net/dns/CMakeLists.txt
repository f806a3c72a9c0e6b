evloom_add_net_library(dns
  DESCRIPTION "DNS look-ups and connecting by name for evloom"
  REQUIRES evloom-net
  SOURCES address_order.cpp config_file.cpp configuration.cpp connect.cpp dispatcher.cpp error.cpp
          exchange.cpp hosts.cpp lookup.cpp message.cpp names.cpp nsswitch.cpp pacer.cpp
          question.cpp reply.cpp resolv_conf.cpp resolver.cpp resolver_state.cpp system_lookups.cpp
          wire.cpp ../socket/system.cpp)
target_link_libraries(evloom_dns PUBLIC evloom::net PRIVATE Boost::headers Threads::Threads)
if(NOT APPLE)
  # A thread that waits in getaddrinfo() returns into this library, even after dlclose().
  target_link_options(evloom_dns PRIVATE LINKER:-z,nodelete)
endif()
