#pragma once

#include "tests/support/descriptors.hpp"

#include <chrono>
#include <functional>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <sys/types.h>

namespace evloom::test {

/// A program to run, as in `run_program({.arguments = {"evinfo", "--json"}})`.
struct Command {
    /// The first names the program, and is looked up in PATH unless it holds a slash.
    std::vector<std::string> arguments;
    /// Changes to the inherited environment. std::nullopt removes a variable.
    std::map<std::string, std::optional<std::string>> environment{};
    /// The working folder; empty for that of the test.
    std::string folder{};
    /// Waits on standard input, which is a pipe. It must fit the pipe's buffer.
    std::string input{};
    /// From the start until the process counts as hung.
    std::chrono::milliseconds time_limit = std::chrono::seconds{60};
};

/// How a process ended.
struct Outcome {
    /// As a shell has it: the exit code, or 128 plus the signal that ended the process.
    int status = 0;
    /// It was killed at its time limit.
    bool timed_out = false;
    std::string out;
    std::string err;
};

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

/// A child process in the background, whose output is captured. It is killed when destroyed.
class Process {
public:
    /// A program that cannot be started ends with status 127.
    explicit Process(const Command& command);
    /// Forks, and exits with the result of `body` without running exit handlers.
    Process(const std::function<int()>& body, std::chrono::milliseconds time_limit,
            std::string_view input = {});
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    pid_t pid() const noexcept { return pid_; }
    /// Its standard input, which stays open until this is reset or wait() is called.
    Descriptor& input() noexcept { return input_; }
    /// What it has written so far.
    std::string out() const;
    std::string err() const;

    /// Waits until `text` is on standard output or error. False if the process ends, or reaches its
    /// time limit, without that.
    bool wait_for_output(std::string_view text);
    /// Does nothing once the process is known to have ended.
    void signal(int signal_number) const;
    /// Closes standard input, and waits for the end.
    Outcome wait();

private:
    bool wait_until(const std::function<bool()>& done) const;
    bool ended();

    Descriptor input_;
    Descriptor out_;
    Descriptor err_;
    std::chrono::steady_clock::time_point deadline_;
    pid_t pid_ = -1;
    std::optional<int> status_;
};

/// Runs a program to its end.
Outcome run_program(const Command& command);

} // namespace evloom::test
