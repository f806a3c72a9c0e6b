#include "tests/compat/traces.hpp"
#include "tests/support/nginx.hpp"

namespace evloom::test {
namespace {

TEST(EvhttpClient, FetchesFromNginxOnOneConnection) {
    // Each is a status, and the body or the size of the pattern that was put there.
    const Texts expected{"200 hello",
                         "201 0",
                         "200 0",
                         "200 3000000",
                         "200 3000000",
                         "204 0",
                         "200 POST /request?q localhost x"};
    const Nginx nginx;
    for (const Backend& backend : built_backends()) {
        if (backend.refused_by_system()) {
            continue;
        }
        for (const Texts& arguments :
             {Texts{EVLOOM_FETCH, std::to_string(nginx.port())},
              Texts{EVLOOM_FETCH, std::to_string(nginx.tls_port()), nginx.certificate()}}) {
            SCOPED_TRACE(backend.name + " " + arguments.back());
            Texts lines = lines_of(on_drop_in(arguments, backend));
            ASSERT_TRUE(!lines.empty() && lines.back().ends_with(" 8"));
            lines.pop_back();
            EXPECT_EQ(lines, expected);
        }
    }
}

} // namespace
} // namespace evloom::test
