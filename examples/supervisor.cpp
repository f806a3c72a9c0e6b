// Keeps a program running for each file NAME.job in a folder, until SIGINT or SIGTERM.
//
//     supervisor FOLDER SOCKET
//
// A file holds the program and its arguments, one on each line. Changing the file restarts the job,
// and removing it stops the job. The jobs' lines go to standard output. The Unix socket, for which
// systemd may pass its own, takes the commands "status" and "restart NAME". Try `nc -U SOCKET`.

#include <evloom/evloom.hpp>
#include <evloom/net/net.hpp>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

namespace fs = std::filesystem;
namespace net = evloom::net;
using evloom::Task;
using namespace std::chrono_literals;

struct Job {
    /// Empty once the job is to end for good.
    std::vector<std::string> arguments;
    evloom::Event interrupted;
    std::string state = "new";
};
using Jobs = std::map<std::string, Job>;

std::vector<std::string> read_arguments(const fs::path& path) {
    std::vector<std::string> arguments;
    // Opening a FIFO would block the loop.
    std::error_code ignored;
    std::ifstream file{is_regular_file(path, ignored) ? path : "/dev/null"};
    for (std::string line; std::getline(file >> std::ws, line);) {
        arguments.push_back(line.substr(0, line.find_last_not_of(" \t\r") + 1));
    }
    return arguments;
}

// Awaiting each write slows a job down to the pace of the log's reader.
Task<> log_lines(std::string name, net::Connection output, net::Connection& log) {
    constexpr std::size_t longest_line = 16 * 1024;
    for (;;) {
        auto line = co_await output.read_line(longest_line);
        if (line.error() == net::Error::line_too_long) {
            line = co_await output.read_exactly(longest_line);
        }
        if (!line) {
            co_return;
        }
        (void)co_await log.write(name + "| " + *line + '\n');
    }
}

Task<> run_once(evloom::Loop& loop, std::string name, Job& job, net::Connection& log) try {
    net::Command command{.arguments = job.arguments, .own_group = true, .input = net::Stdio::null};
    command.output = net::Stdio::pipe;
    command.errors = net::Stdio::same_as_output;
    net::Process process{loop, command};
    job.state = "runs as " + std::to_string(process.pid());
    log.stream().write(name + ": " + job.state + '\n');
    evloom::TaskGroup logger{loop};
    logger.spawn(log_lines(name, net::Connection{net::Stream{loop, process.take_output()}}, log));

    (void)co_await evloom::race(process.wait(), job.interrupted.wait());
    process.signal(SIGTERM);
    process.kill_after(5s);
    const net::ExitStatus status = *co_await process.wait();
    // The job's own children end with it. One that has left the group may hold the pipe open.
    process.signal(SIGKILL);
    (void)co_await evloom::timeout(5s, logger.join());
    job.state = status.signal != 0 ? "ended by signal " + std::to_string(status.signal)
                                   : "ended with code " + std::to_string(status.code);
} catch (const std::exception& error) {
    job.state = error.what();
}

Task<> keep_running(evloom::Loop& loop, std::string name, Jobs& jobs, net::Connection& log) {
    Job& job = jobs.at(name);
    for (auto delay = 0ms; !job.arguments.empty();) {
        job.interrupted.reset();
        const auto began = loop.now();
        co_await run_once(loop, name, job, log);
        log.stream().write(name + ": " + job.state + '\n');
        const bool afresh = job.interrupted.is_set() || loop.now() - began > 30s;
        delay = afresh ? 100ms : std::clamp(delay * 2, 100ms, 30'000ms);
        co_await evloom::any(job.interrupted.wait(), evloom::sleep(delay));
    }
    jobs.erase(name);
}

Task<> answer(net::Connection client, Jobs& jobs) {
    client.stream().set_options({.read_timeout = 1min, .write_timeout = 1min});
    const auto peer = client.peer_credentials();
    while (const auto line = co_await client.read_line()) {
        std::string reply = "ok\n";
        if (*line == "status") {
            for (const auto& [name, job] : jobs) {
                client.stream().write(name + ": " + job.state + '\n');
            }
        } else if (!line->starts_with("restart ")) {
            reply = "error: the commands are 'status' and 'restart NAME'\n";
        } else if (!jobs.contains(line->substr(8))) {
            reply = "error: there is no such job\n";
        } else if (!peer || (peer->user != 0 && peer->user != ::geteuid())) {
            reply = "error: only the supervisor's user may restart a job\n";
        } else {
            jobs.at(line->substr(8)).interrupted.set();
        }
        (void)co_await client.write(reply);
    }
}

Task<> serve(evloom::Loop& loop, net::Acceptor acceptor, Jobs& jobs) {
    evloom::TaskGroup clients{loop, 64};
    for (;;) {
        co_await clients.vacancy();
        clients.spawn(answer(*co_await acceptor.accept(), jobs));
    }
}

int main(int argc, char** argv) try {
    if (argc != 3) {
        throw std::invalid_argument{"the arguments are FOLDER SOCKET"};
    }
    auto given = net::take_activated_sockets();
    auto loop = evloom::open_loop();
    evloom::SignalCatcher interrupt{loop, SIGINT};
    evloom::SignalCatcher terminate{loop, SIGTERM};
    const net::Address address = net::Address::local(argv[2]);
    auto acceptor = given.empty() ? net::Acceptor{loop, address, {.listen = {.mode = 0660}}}
                                  : net::Acceptor{loop, std::move(given[0].socket)};
    net::Connection log{net::Stream{loop, net::borrow_transport(loop, STDOUT_FILENO)}};
    Jobs jobs;
    evloom::TaskGroup keepers{loop};

    const auto on_change = [&](const evloom::FolderChange& change) {
        // A file that was only just created may be incomplete. `written` follows a rename.
        const fs::path file = change.former_name.empty() ? change.name : change.former_name;
        if (file.extension() != ".job" || change.kind == evloom::FolderChange::Kind::created) {
            return;
        }
        if (jobs.try_emplace(file.stem()).second) {
            keepers.spawn(keep_running(loop, file.stem(), jobs, log));
        }
        Job& job = jobs.at(file.stem());
        if (auto arguments = read_arguments(argv[1] / file); arguments != job.arguments) {
            job.arguments = std::move(arguments);
            job.interrupted.set();
        }
    };
    std::optional<evloom::Folder> folder{std::in_place, loop, argv[1], on_change};
    block_on(loop, any(interrupt.next(), terminate.next(), serve(loop, std::move(acceptor), jobs)));
    folder.reset();
    for (auto& [name, job] : jobs) {
        job.arguments.clear();
        job.interrupted.set();
    }
    block_on(loop, keepers.join());
    (void)block_on(loop, evloom::timeout(5s, log.close()));
} catch (const std::exception& error) {
    std::cerr << "supervisor: " << error.what() << '\n';
    return 1;
}
