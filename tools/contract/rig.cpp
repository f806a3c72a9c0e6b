#include "tools/contract/rig.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace evloom::contract {
namespace {

using namespace std::chrono_literals;

std::string describe(const Reports& reports) {
    constexpr std::size_t most_named = 3;
    if (reports.empty() || reports.size() > most_named) {
        return reports.empty() ? "nothing" : std::to_string(reports.size()) + " descriptors";
    }
    constexpr std::pair<std::uint32_t, const char*> names[] = {{EVLOOM_READ, " READ"},
                                                               {EVLOOM_WRITE, " WRITE"},
                                                               {EVLOOM_CLOSED, " CLOSED"},
                                                               {EVLOOM_BAD_FD, " BAD_FD"}};
    std::string text;
    for (const auto& [fd, events] : reports) {
        text += (text.empty() ? "fd " : ", fd ") + std::to_string(fd);
        for (const auto& [bit, name] : names) {
            text += (events & bit) != 0 ? name : "";
        }
        text += events == 0 ? " with nothing that was asked for" : "";
    }
    return text;
}

} // namespace

void expect(bool holds, const std::string& complaint) {
    if (!holds) {
        throw std::runtime_error{complaint};
    }
}

int expect_success(int result, std::string_view slot) {
    if (result < 0) {
        throw std::runtime_error{std::string{slot} + " failed: " + std::strerror(-result)};
    }
    return result;
}

void* Rig::instance() {
    if (!exists_) {
        expect_success(table_.create(&instance_), "create");
        exists_ = true;
    }
    return instance_;
}

void Rig::destroy(std::uint32_t circumstances) {
    if (std::exchange(exists_, false)) {
        table_.destroy(instance_, circumstances);
    }
    interest_.clear();
}

void Rig::replace_instance() {
    constexpr int most_replacements = 8;
    expect(++replacements_ <= most_replacements, "it keeps answering -ESTALE");
    std::vector<evloom_change> changes;
    changes.reserve(interest_.size());
    for (const auto& [fd, events] : interest_) {
        changes.push_back({.fd = fd, .events = events, .reopened = 1});
    }
    destroy(0);
    if (!changes.empty()) {
        apply(changes);
    }
}

void Rig::apply(std::span<evloom_change> changes) {
    for (;;) {
        for (evloom_change& change : changes) {
            change.previous = interest_.contains(change.fd) ? interest_[change.fd] : 0;
            change.result = 0;
        }
        const int result = table_.apply(instance(), changes.data(), changes.size());
        if (result != -ESTALE) {
            expect(expect_success(result, "apply") == 0, "apply returned a positive number");
            break;
        }
        replace_instance();
    }
    for (const evloom_change& change : changes) {
        expect(change.result <= EVLOOM_ALWAYS_READY, "a change has an unknown result");
        expect(change.events != 0 || change.result == 0, "a removal failed");
        if (change.events != 0 && change.result == 0) {
            interest_[change.fd] = change.events;
        } else {
            interest_.erase(change.fd);
        }
    }
}

int Rig::change(int fd, std::uint8_t events, bool reopened) {
    evloom_change change{
        .fd = fd, .events = events, .reopened = reopened ? std::uint8_t{1} : std::uint8_t{0}};
    apply({&change, 1});
    return change.result;
}

void Rig::watch(const Descriptor& fd, std::uint8_t events, bool reopened) {
    expect(expect_success(change(fd.get(), events, reopened), "a change") == 0,
           "a file that can block is said to be always ready");
}

int Rig::pollable_fd() {
    return expect_success(table_.pollable_fd(instance()), "pollable_fd");
}

void Rig::arm(std::chrono::nanoseconds timeout) {
    expect_success(table_.arm(instance(), timeout.count()), "arm");
}

Reports Rig::wait(std::chrono::nanoseconds timeout) {
    const evloom_ready* ready = nullptr;
    int count = 0;
    while ((count = table_.wait(instance(), timeout.count(), &ready)) == -ESTALE) {
        replace_instance();
    }
    Reports reports;
    if (count != -EINTR && expect_success(count, "wait") > 0) {
        expect(ready != nullptr, "wait returned a count but no reports");
        for (const auto& [fd, events] : std::span{ready, static_cast<std::size_t>(count)}) {
            reports[fd] |= interest_.contains(fd) ? events & (interest_[fd] | EVLOOM_BAD_FD) : 0;
        }
    }
    return reports;
}

Reports Rig::await(const std::string& when) {
    // A process that was stopped for a while still gets a few more tries.
    constexpr int fewest_waits = 4;
    const auto deadline = Clock::now() + patience_;
    for (int waits = 0; waits < fewest_waits || Clock::now() < deadline; ++waits) {
        Reports reports = wait(patience_ / fewest_waits);
        std::erase_if(reports, [](const auto& report) { return report.second == 0; });
        if (!reports.empty()) {
            return reports;
        }
    }
    throw std::runtime_error{when + ", nothing was reported"};
}

void Rig::expect_reports(const Reports& expected, const std::string& when) {
    const Reports got = await(when);
    expect(got == expected,
           when + ", expected " + describe(expected) + " but got " + describe(got));
}

void Rig::expect_only(const Descriptor& fd, std::uint32_t events, const std::string& when) {
    expect_reports({{fd.get(), events}}, when);
}

void Rig::expect_silence(const std::string& when) {
    constexpr auto moment = 2ms;
    constexpr int most_early_returns = 8;
    Reports got;
    for (int waits = 0; waits < most_early_returns; ++waits) {
        const auto began = Clock::now();
        got = wait(moment);
        expect(std::ranges::all_of(got, [](const auto& report) { return report.second == 0; }),
               when + ", expected nothing but got " + describe(got));
        if (got.empty() && Clock::now() - began >= moment) {
            return;
        }
    }
    throw std::runtime_error{when + ", wait keeps returning early, with " + describe(got)};
}

} // namespace evloom::contract
