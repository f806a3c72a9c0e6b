find_package(OpenSSL 3 REQUIRED COMPONENTS SSL)
evloom_add_test(tls_test SOURCES authority.cpp handshake_test.cpp openssl_peer_test.cpp
                                 traffic_test.cpp
                LIBRARIES evloom::tls OpenSSL::SSL LABELS net)
