#include "tests/support/forked_child.hpp"

#include "tests/support/process.hpp"

namespace evloom::test {

testing::AssertionResult passes_in_child(const std::function<void()>& body) {
    const auto child = [&] {
        body();
        return testing::Test::HasFailure() ? 1 : 0;
    };
    const Outcome outcome = Process{child, std::chrono::seconds{60}}.wait();
    if (outcome.status == 0) {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "the child ended with " << outcome;
}

} // namespace evloom::test
