// Seeded random use of the pending queues, held to a simple model.

#include "tests/core/seeded.hpp"
#include "tests/support/driving.hpp"

#include <evloom/async.hpp>
#include <evloom/phase.hpp>

#include <algorithm>
#include <deque>

namespace evloom::test {
namespace {

/// Real watchers beside one list of pending events, oldest first.
class PendingModel {
public:
    PendingModel(const Backend& backend, int watchers, const std::string& seed)
        : random_{seed}, loop_{open_loop(backend.wishes())}, watchers_(watchers) {
        for (int id = 0; id < watchers; ++id) {
            create(id);
        }
    }

    void run() {
        for (int round = 0; round < 40 && !testing::Test::HasFailure(); ++round) {
            SCOPED_TRACE("round " + std::to_string(round));
            for (int i = random_.below(4 * watchers_.size()); i > 0; --i) {
                change();
            }
            loop_.verify();
            try {
                invoke();
                EXPECT_TRUE(queue_.empty());
            } catch (const Interruption&) {
                EXPECT_EQ(loop_.pending_count(), queue_.size());
            }
            loop_.verify();
        }
    }

private:
    struct Interruption : std::exception {};

    struct Entry {
        int id;
        int priority;
        Events events;
    };

    void create(int id) {
        watchers_[id] =
            std::make_unique<Async>(loop_, [this, id](Events events) { called(id, events); });
    }

    void invoke() {
        random_.one_in(2) ? loop_.invoke_pending() : static_cast<void>(loop_.run_nowait());
    }

    Events remove(int id) {
        const auto entry = std::ranges::find(queue_, id, &Entry::id);
        if (entry == queue_.end()) {
            return Events::none;
        }
        const Events events = entry->events;
        queue_.erase(entry);
        return events;
    }

    void feed(int id) {
        const auto events = static_cast<Events>(0x100 << random_.below(12));
        const auto entry = std::ranges::find(queue_, id, &Entry::id);
        ASSERT_EQ(watchers_[id]->pending(), entry != queue_.end());
        watchers_[id]->feed(events);
        if (entry != queue_.end()) {
            entry->events |= events;
        } else {
            queue_.push_back({id, watchers_[id]->priority(), events});
        }
    }

    void change() {
        const int id = random_.below(watchers_.size());
        switch (random_.below(12)) {
        case 0:
            EXPECT_EQ(watchers_[id]->clear_pending(), remove(id));
            break;
        case 1:
            watchers_[id]->stop();
            remove(id);
            break;
        case 2:
            create(id);
            remove(id);
            break;
        case 3:
            watchers_[id]->start();
            break;
        case 4:
        case 5:
            watchers_[id]->set_priority(random_.below(5) - 2);
            break;
        default:
            feed(id);
        }
        ASSERT_EQ(loop_.pending_count(), queue_.size());
    }

    void called(int id, Events events) {
        if (testing::Test::HasFailure()) {
            return;
        }
        ASSERT_FALSE(queue_.empty());
        ASSERT_EQ(id, std::ranges::max_element(queue_, {}, &Entry::priority)->id);
        ASSERT_EQ(events, remove(id));
        for (int i = random_.below(4); i > 0; --i) {
            change();
        }
        if (random_.one_in(50)) {
            invoke();
        } else if (random_.one_in(10 * watchers_.size())) {
            throw Interruption{};
        }
    }

    Random random_;
    Loop loop_;
    std::vector<std::unique_ptr<Async>> watchers_;
    std::vector<Entry> queue_;
};

EVLOOM_BACKEND_SUITE(PendingModelTest, Seeded);

TEST_P(PendingModelTest, CallsByPriorityAndThenInTheOrderOfFeeding) {
    for (const int watchers : {1, 3, 20, 100}) {
        for_seeds(2, [&](const auto& seed) { PendingModel{GetParam(), watchers, seed}.run(); });
    }
}

TEST_P(PendingModelTest, CallsEachPrepareAndCheckWatcherOnceAndByPriority) {
    for_seeds(10, [](const std::string& seed) {
        Random random{seed};
        Loop loop = open();
        std::vector<int> called;
        std::deque<Prepare> prepares;
        std::deque<Check> checks;
        std::vector<std::pair<int, int>> prepared;
        std::vector<std::pair<int, int>> checked;
        // In runs of one priority, which are queued together.
        for (int id = 0, priority = 0, count = 1 + random.below(200); id < count; ++id) {
            priority = random.one_in(8) ? random.below(5) - 2 : priority;
            const auto note = [&called, id] { called.push_back(id); };
            prepares.emplace_back(loop, note).set_priority(priority);
            prepares.back().start();
            checks.emplace_back(loop, note).set_priority(priority);
            checks.back().start();
            prepared.emplace_back(-priority, id);
            checked.emplace_back(-priority, -id);
        }
        std::vector<int> expected;
        for (auto* phase : {&prepared, &checked}) {
            std::ranges::sort(*phase);
            for (const auto& [rank, id] : *phase) {
                expected.push_back(std::abs(id));
            }
        }
        for (int iteration = 0; iteration < 2; ++iteration) {
            loop.run_nowait();
            EXPECT_EQ(std::exchange(called, {}), expected);
            loop.verify();
        }
    });
}

} // namespace
} // namespace evloom::test
