# The parsers are compiled again here, since libFuzzer needs to see their branches.
pkg_check_modules(CARES REQUIRED IMPORTED_TARGET libcares)
set(parsers address.cpp dns/config_file.cpp dns/error.cpp dns/hosts.cpp dns/names.cpp dns/reply.cpp
            dns/resolv_conf.cpp)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/net/)
add_executable(net_fuzzer net_fuzzer.cpp ${parsers})
target_include_directories(net_fuzzer PRIVATE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/core/include ${PROJECT_SOURCE_DIR}/net/include)
target_compile_definitions(net_fuzzer PRIVATE CARES_NO_DEPRECATED)
target_compile_options(net_fuzzer PRIVATE -fsanitize=fuzzer)
target_link_options(net_fuzzer PRIVATE -fsanitize=fuzzer)
target_link_libraries(net_fuzzer PRIVATE PkgConfig::CARES)

add_test(NAME Fuzz.NetParsers
         COMMAND net_fuzzer -seed=1 -runs=6000 -len_control=0 -max_len=200
                 -dict=${CMAKE_CURRENT_SOURCE_DIR}/net.dict)
set_tests_properties(Fuzz.NetParsers PROPERTIES TIMEOUT 120)
