find_package(OpenSSL 3 QUIET COMPONENTS SSL)
if(NOT OPENSSL_FOUND)
  message(STATUS "evloom: skipping libevloom_tls, which needs OpenSSL 3 or later (libssl-dev)")
  return()
endif()

evloom_add_net_library(tls
  DESCRIPTION "TLS for evloom's streams"
  REQUIRES evloom-net
  SOURCES client.cpp context.cpp error.cpp server.cpp session.cpp transport.cpp wire.cpp)
target_link_libraries(evloom_tls PUBLIC evloom::net PRIVATE OpenSSL::SSL)
