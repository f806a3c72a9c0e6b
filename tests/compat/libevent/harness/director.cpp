// Makes a test of each scene in a program: NAME_test plays those of NAME_scenes. See scenes.h.

#include "tests/compat/traces.hpp"
#include "tests/support/backends.hpp"

namespace evloom::test {
namespace {

class SceneTest : public testing::Test {
public:
    SceneTest(Texts arguments, std::string kind)
        : arguments_{std::move(arguments)}, kind_{std::move(kind)} {}

private:
    static constexpr int skipped = 77;

    void TestBody() override {
        Texts stock;
        if (kind_ != "ours") {
            Command command = on_stock(arguments_);
            // What libevent leaks is not for us to mend.
            command.environment["LSAN_OPTIONS"] = "detect_leaks=0";
            const Outcome outcome = run_program(command);
            if (outcome.status == skipped) {
                GTEST_SKIP() << outcome.err;
            }
            ASSERT_EQ(outcome.status, 0) << "on libevent: " << outcome;
            stock = trace_in(outcome.out);
        }
        for (const Backend& backend : built_backends()) {
            if (kind_ != "baseless" || backend.name == "epoll") {
                play_on(backend, stock);
            }
        }
    }

    void play_on(const Backend& backend, const Texts& stock) const {
        SCOPED_TRACE(backend.name);
        if (backend.refused_by_system()) {
            std::printf("%s is skipped, since the system refuses it\n", backend.name.c_str());
            return;
        }
        const Outcome outcome = run_program(on_drop_in(arguments_, backend));
        if (outcome.status == skipped) {
            GTEST_SKIP() << backend.name << ": " << outcome.err;
        }
        EXPECT_EQ(outcome.status, 0) << outcome;
        if (kind_ != "ours") {
            expect_same_trace(trace_in(outcome.out), stock);
        }
    }

    Texts arguments_;
    std::string kind_;
};

} // namespace
} // namespace evloom::test

int main(int argc, char** argv) {
    using namespace evloom::test;
    testing::InitGoogleTest(&argc, argv);
    const std::string self = argv[0];
    const std::string stem = self.substr(0, self.rfind("_test"));
    const std::string suite = stem.substr(stem.rfind('/') + 1);
    const Texts scenes = lines_of(on_stock({stem + "_scenes", "list"}));
    for (const std::string& line : scenes) {
        const std::string name = first_word(line);
        testing::RegisterTest(
            suite.c_str(), name.c_str(), nullptr, nullptr, __FILE__, __LINE__, [=]() -> SceneTest* {
                return new SceneTest{{stem + "_scenes", name}, line.substr(name.size() + 1)};
            });
    }
    return scenes.empty() ? 1 : RUN_ALL_TESTS();
}
