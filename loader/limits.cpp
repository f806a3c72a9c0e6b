// Linux has a system call for several of these values. They are read from files all the same, since
// a seccomp filter that kills is less likely to allow prctl() than open() and read().

#include "loader/limits.hpp"

#include "loader/names.hpp"

#include <evloom/descriptor.hpp>
#include <evloom/detail/ascii.hpp>

#include <algorithm>
#include <array>

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/types.h>

#if defined(__FreeBSD__) || defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace evloom::loader {
namespace {

/// The trimmed text of a file of /proc or /sys; empty if it cannot be read.
std::string read_setting(const std::string& path) {
    const core::Uncancellable guard;
    const Descriptor file = above_standard_streams(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::string text;
    std::array<char, 4096> block{};
    ssize_t count = 0;
    while (file && (count = ::read(file.get(), block.data(), block.size())) > 0) {
        text.append(block.data(), static_cast<std::size_t>(count));
    }
    return count < 0 ? "" : std::string{trimmed(text)};
}

/// The words after `label` in the line that starts with it.
std::vector<std::string_view> words_after(std::string_view label, std::string_view text) {
    for (const std::string_view line : split(text, '\n')) {
        if (line.starts_with(label)) {
            return split(line.substr(label.size()), ' ');
        }
    }
    return {};
}

std::optional<std::int64_t> number_in(std::string_view text) noexcept {
    std::int64_t number = 0;
    return parse_number(text, number) ? std::optional{number} : std::nullopt;
}

Limit limit_of(const char* name, const std::string& value, const char* meaning) {
    return {.name = name, .value = value, .number = number_in(value), .meaning = meaning};
}

bool is_below(const Limit& limit, std::int64_t enough) noexcept {
    return limit.number && *limit.number < enough;
}

/// A resource limit, and the names by which it is read and set.
struct ResourceLimit {
    const char* name;
    const char* meaning;
    int resource;
    std::string_view label_in_proc;
    const char* ulimit_option;
    std::int64_t ulimit_unit;
    const char* systemd_setting;
    std::int64_t enough;
    std::int64_t advised;
};

constexpr ResourceLimit descriptor_limit{
    .name = "descriptors",
    .meaning = "open descriptors of a process; each connection takes one",
    .resource = RLIMIT_NOFILE,
    .label_in_proc = "Max open files",
    .ulimit_option = "-n",
    .ulimit_unit = 1,
    .systemd_setting = "LimitNOFILE",
    .enough = 8192,
    .advised = 65536};

constexpr ResourceLimit locked_memory_limit{.name = "locked_memory",
                                            .meaning =
                                                "bytes; the ring of each loop on io_uring counts",
                                            .resource = RLIMIT_MEMLOCK,
                                            .label_in_proc = "Max locked memory",
                                            .ulimit_option = "-l",
                                            .ulimit_unit = 1024,
                                            .systemd_setting = "LimitMEMLOCK",
                                            .enough = 1 << 20,
                                            .advised = 8 << 20};

/// The soft and the hard value.
std::array<std::string, 2> values_of(const ResourceLimit& kind, std::string_view proc_limits) {
    if (const auto words = words_after(kind.label_in_proc, proc_limits); words.size() >= 2) {
        return {std::string{words[0]}, std::string{words[1]}};
    }
    rlimit values{};
    if (::getrlimit(kind.resource, &values) != 0) {
        return {};
    }
    const auto text = [](rlim_t value) {
        return value == RLIM_INFINITY ? "unlimited" : std::to_string(value);
    };
    return {text(values.rlim_cur), text(values.rlim_max)};
}

Limit resource_limit(const ResourceLimit& kind, std::string_view proc_limits) {
    const auto [soft, hard] = values_of(kind, proc_limits);
    Limit limit = limit_of(kind.name, soft, kind.meaning);
    limit.hard = number_in(hard);
    if (is_below(limit, kind.enough)) {
        const std::int64_t reachable = std::min(limit.hard.value_or(kind.advised), kind.advised);
        const bool needs_root = reachable < kind.enough;
        const std::int64_t goal = needs_root ? kind.advised : reachable;
        limit.advice = std::string{"run `ulimit "} + kind.ulimit_option + " " +
                       std::to_string(goal / kind.ulimit_unit) + (needs_root ? "` as root" : "`") +
                       " before the program, or set " + kind.systemd_setting + "=" +
                       std::to_string(goal) + " in its systemd unit";
    }
    return limit;
}

std::string sysctl_advice(const std::string& setting, std::int64_t value) {
    return "run `sysctl -w " + setting + "=" + std::to_string(value) + "` as root";
}

std::string read_sysctl([[maybe_unused]] const std::string& root, std::string setting) {
#if defined(__FreeBSD__) || defined(__APPLE__)
    int value = 0;
    std::size_t size = sizeof value;
    return ::sysctlbyname(setting.c_str(), &value, &size, nullptr, 0) == 0 ? std::to_string(value)
                                                                           : "";
#else
    std::ranges::replace(setting, '.', '/');
    return read_setting(root + "/proc/sys/" + setting);
#endif
}

/// A number that hurts below `enough`. Where there are several settings, the lowest applies.
Limit sysctl_limit(const std::string& root, const char* name, const char* meaning,
                   std::initializer_list<const char*> settings, std::int64_t enough,
                   std::int64_t advised) {
    Limit lowest = limit_of(name, "", meaning);
    for (const char* setting : settings) {
        Limit limit = limit_of(name, read_sysctl(root, setting), meaning);
        if (limit.number && (!lowest.number || is_below(limit, *lowest.number))) {
            limit.advice = is_below(limit, enough) ? sysctl_advice(setting, advised) : "";
            lowest = std::move(limit);
        }
    }
    return lowest;
}

#ifdef __linux__

std::string thread_status(const std::string& root) {
    return read_setting(root + "/proc/thread-self/status");
}

Limit timer_slack_limit(const std::string& root) {
    // The file is missing from /proc/thread-self, and a thread may read only its own.
    const std::string status = thread_status(root);
    const auto id = words_after("Pid:", status);
    const std::string thread{id.empty() ? "self" : id.front()};
    Limit limit = limit_of("timer_slack", read_setting(root + "/proc/" + thread + "/timerslack_ns"),
                           "nanoseconds by which the kernel may delay a timer");
    if (limit.number.value_or(0) > 100'000) {
        limit.advice = "call prctl(PR_SET_TIMERSLACK, 50000) in the loop's thread, or set "
                       "TimerSlackNSec=50000 in the program's systemd unit";
    }
    return limit;
}

Limit clock_source_limit(const std::string& root) {
    const std::string folder = "/sys/devices/system/clocksource/clocksource0/";
    Limit limit = limit_of("clock_source", read_setting(root + folder + "current_clocksource"),
                           "what the time is read from, in each iteration");
    // Reading these takes a system call and a slow device, or they only count ticks.
    const auto is_poor = [](std::string_view source) {
        constexpr std::array poor{"hpet", "acpi_pm", "pit", "jiffies", "refined-jiffies"};
        return std::ranges::find(poor, source) != poor.end();
    };
    if (is_poor(limit.value)) {
        const std::string available = read_setting(root + folder + "available_clocksource");
        const auto sources = split(available, ' ');
        const auto better = std::ranges::find_if_not(sources, is_poor);
        limit.advice = better == sources.end()
                           ? "it is slow, and the kernel offers no better one; `dmesg` says why"
                           : "it is slow; run `echo " + std::string{*better} + " >" + folder +
                                 "current_clocksource` as root";
    }
    return limit;
}

Limit io_uring_limit(const std::string& root) {
    const std::string setting = "kernel.io_uring_disabled";
    Limit limit = limit_of("io_uring_disabled", read_sysctl(root, setting),
                           "0 allows io_uring, 1 only to root and one group, 2 to nobody");
    if (limit.number.value_or(0) != 0) {
        limit.advice = "if the io_uring backend is wanted, " + sysctl_advice(setting, 0) +
                       (limit.number == 1 ? ", or join the group in kernel.io_uring_group" : "");
    }
    return limit;
}

#endif

} // namespace

std::string seccomp_mode([[maybe_unused]] const std::string& root) {
#ifdef __linux__
    const std::string status = thread_status(root);
    if (status.empty()) {
        return "";
    }
    // A kernel without seccomp has no such line.
    if (const auto mode = words_after("Seccomp:", status); !mode.empty() && mode.front() != "0") {
        return mode.front() == "1" ? "strict" : "filter";
    }
#endif
    return "none";
}

std::vector<Limit> read_limits(const std::string& root) {
    const std::string proc_limits = read_setting(root + "/proc/self/limits");
    const Limit descriptors = resource_limit(descriptor_limit, proc_limits);
    Limit locked_memory = resource_limit(locked_memory_limit, proc_limits);
    const Limit backlog =
        sysctl_limit(root, "listen_backlog", "connections that wait for a listener to accept them",
                     {"net.core.somaxconn", "kern.ipc.somaxconn"}, 1024, 4096);
#ifdef __linux__
    return {
        descriptors,
        sysctl_limit(root, "epoll_watches", "descriptors that a user's loops watch with epoll",
                     {"fs.epoll.max_user_watches"}, 65536, 1 << 20),
        sysctl_limit(root, "inotify_watches",
                     "files and folders that a user watches; further paths are polled",
                     {"fs.inotify.max_user_watches", "user.max_inotify_watches"}, 16384, 524'288),
        sysctl_limit(root, "inotify_instances",
                     "a user's loops that watch files; further ones poll",
                     {"fs.inotify.max_user_instances", "user.max_inotify_instances"}, 128, 1024),
        locked_memory,
        backlog,
        timer_slack_limit(root),
        clock_source_limit(root),
        io_uring_limit(root),
        limit_of("seccomp", seccomp_mode(root),
                 "a filter may refuse system calls, or kill the process for them")};
#else
    // Its advice is for io_uring, which only Linux has.
    locked_memory.advice.clear();
    return {descriptors, locked_memory, backlog};
#endif
}

} // namespace evloom::loader

std::vector<evloom::Limit> evloom::inspect_limits() {
    return loader::read_limits("");
}
