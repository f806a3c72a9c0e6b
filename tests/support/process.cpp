#include "tests/support/process.hpp"

#include "tests/support/checked.hpp"
#include "tests/support/temp_folder.hpp"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ostream>
#include <thread>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

namespace evloom::test {
namespace {

// Unlike a pipe, a file never fills up and blocks a child that nobody is reading from.
Descriptor nameless_file() {
    const TempFolder folder;
    const int flags = O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC;
    return Descriptor{checked(open((folder / "output").c_str(), flags, 0600), "open")};
}

std::string content_of(const Descriptor& file) {
    struct stat attributes {};
    checked(fstat(file.get(), &attributes), "fstat");
    std::string content(attributes.st_size, '\0');
    content.resize(checked(pread(file.get(), content.data(), content.size(), 0), "pread"));
    return content;
}

int execute(const Command& command) {
    for (const auto& [name, value] : command.environment) {
        if (value) {
            setenv(name.c_str(), value->c_str(), 1);
        } else {
            unsetenv(name.c_str());
        }
    }
    std::vector<std::string> words = command.arguments;
    std::vector<char*> arguments;
    arguments.reserve(words.size() + 1);
    for (std::string& word : words) {
        arguments.push_back(word.data());
    }
    arguments.push_back(nullptr);
    if (command.folder.empty() || chdir(command.folder.c_str()) == 0) {
        execvp(words.at(0).c_str(), arguments.data());
    }
    std::perror(words.at(0).c_str());
    return 127;
}

// noexcept, because an exception must not carry the child back into the parent's test.
[[noreturn]] void exit_with(const std::function<int()>& body) noexcept {
    const int status = body();
    std::fflush(nullptr);
    _exit(status);
}

} // namespace

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
    return stream << "status " << outcome.status << (outcome.timed_out ? " (timed out)" : "")
                  << "\nstdout:\n"
                  << outcome.out << "\nstderr:\n"
                  << outcome.err;
}

Process::Process(const Command& command)
    : Process{[&] { return execute(command); }, command.time_limit, command.input} {}

Process::Process(const std::function<int()>& body, std::chrono::milliseconds time_limit,
                 std::string_view input)
    : out_{nameless_file()}, err_{nameless_file()},
      deadline_{std::chrono::steady_clock::now() + time_limit} {
    Pipe pipe;
    put(pipe.writer, input);
    checked(fcntl(pipe.reader.get(), F_SETFL, 0), "fcntl");
    std::fflush(nullptr);
    pid_ = checked(fork(), "fork");
    if (pid_ == 0) {
        dup2(pipe.reader.get(), STDIN_FILENO);
        dup2(out_.get(), STDOUT_FILENO);
        dup2(err_.get(), STDERR_FILENO);
        pipe.reader.reset();
        pipe.writer.reset();
        exit_with(body);
    }
    input_ = std::move(pipe.writer);
}

Process::~Process() {
    signal(SIGKILL);
    while (!status_ && waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
    }
}

std::string Process::out() const {
    return content_of(out_);
}

std::string Process::err() const {
    return content_of(err_);
}

bool Process::wait_for_output(std::string_view text) {
    const auto written = [&] { return (out() + '\0' + err()).find(text) != std::string::npos; };
    wait_until([&] { return written() || ended(); });
    return written();
}

void Process::signal(int signal_number) const {
    if (!status_) {
        kill(pid_, signal_number);
    }
}

Outcome Process::wait() {
    input_.reset();
    const bool in_time = wait_until([&] { return ended(); });
    signal(SIGKILL);
    return {status_.value_or(128 + SIGKILL), !in_time, out(), err()};
}

bool Process::wait_until(const std::function<bool()>& done) const {
    while (!done()) {
        if (std::chrono::steady_clock::now() > deadline_) {
            return false;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    return true;
}

bool Process::ended() {
    int status = 0;
    if (!status_ && checked(waitpid(pid_, &status, WNOHANG), "waitpid") == pid_) {
        status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    return status_.has_value();
}

Outcome run_program(const Command& command) {
    return Process{command}.wait();
}

} // namespace evloom::test
