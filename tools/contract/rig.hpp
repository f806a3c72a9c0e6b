// What the checks are written with.
#pragma once

#include "tools/contract/contract.hpp"
#include "tools/contract/files.hpp"

#include <map>
#include <span>

namespace evloom::contract {

using Clock = std::chrono::steady_clock;
/// Events by descriptor.
using Reports = std::map<int, std::uint32_t>;

inline constexpr std::uint8_t readable = EVLOOM_READ;
inline constexpr std::uint8_t writable = EVLOOM_WRITE;
inline constexpr std::uint8_t both_ways = readable | writable;

/// Fails the check unless `holds`.
void expect(bool holds, const std::string& complaint);
/// Fails the check if `result`, from the named slot, is an error. Returns it otherwise.
int expect_success(int result, std::string_view slot);

/// Drives one instance the way that evloom does: it makes the instance on first use, keeps track of
/// the interest, replaces an instance that answers -ESTALE, and ignores events that were not asked
/// for. Any other error from a slot fails the check.
class Rig {
public:
    Rig(const evloom_backend& table, std::chrono::milliseconds patience)
        : table_{table}, patience_{patience} {}
    Rig(const Rig&) = delete;
    Rig& operator=(const Rig&) = delete;
    ~Rig() { destroy(0); }

    const evloom_backend& table() const { return table_; }
    /// How long an event that is due may take.
    std::chrono::milliseconds patience() const { return patience_; }
    /// A rig for another instance of the same plugin.
    Rig sibling() const { return {table_, patience_}; }

    void* instance();
    /// Also forgets the interest.
    void destroy(std::uint32_t circumstances);

    /// Fills in `previous`, and leaves the results for the caller to judge.
    void apply(std::span<evloom_change> changes);
    /// Returns the result of one change.
    int change(int fd, std::uint8_t events, bool reopened = false);
    /// A change that must succeed. No events remove the descriptor.
    void watch(const Descriptor& fd, std::uint8_t events, bool reopened = false);
    int pollable_fd();
    void arm(std::chrono::nanoseconds timeout);

    /// One wait, with the parts of each report joined. A descriptor whose events were all unasked
    /// for is there with none.
    Reports wait(std::chrono::nanoseconds timeout);
    /// Waits until there is a report, and fails the check if none comes.
    Reports await(const std::string& when);
    /// The next wait that reports anything must report exactly this.
    void expect_reports(const Reports& expected, const std::string& when);
    void expect_only(const Descriptor& fd, std::uint32_t events, const std::string& when);
    /// Waits must report nothing, and sleep.
    void expect_silence(const std::string& when);

private:
    void replace_instance();

    const evloom_backend& table_;
    std::chrono::milliseconds patience_;
    void* instance_ = nullptr;
    bool exists_ = false;
    std::map<int, std::uint8_t> interest_;
    int replacements_ = 0;
};

std::vector<Check> readiness_checks();
std::vector<Check> descriptor_checks();
std::vector<Check> host_checks();
std::vector<Check> optional_checks();

} // namespace evloom::contract
