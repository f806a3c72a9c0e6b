// Running a program to its end, feeding its input and collecting its output.

#include <evloom/net/process.hpp>

#include "net/buffer/transfer.hpp"
#include "net/socket/shortage.hpp"

#include <evloom/awaitables.hpp>
#include <evloom/fork_count.hpp>
#include <evloom/timeout.hpp>

#include <array>
#include <csignal>
#include <stdexcept>

namespace evloom::net {
namespace {

class Run {
public:
    Run(Loop& loop, Command command, const RunOptions& options)
        : limit_{options.output_limit}, timeout_{options.timeout.value()}, unsent_{options.input} {
        if (command.input.kind == Stdio::automatic) {
            command.input = unsent_.empty() ? Stdio::null : Stdio::pipe;
        } else if (command.input.kind != Stdio::pipe && !unsent_.empty()) {
            throw std::invalid_argument{
                "evloom: there is input for a program that reads elsewhere"};
        }
        for (Stdio* stream : {&command.output, &command.errors}) {
            *stream = stream->kind == Stdio::automatic ? Stdio::pipe : *stream;
        }
        try {
            process_ = Process{loop, command};
        } catch (const std::system_error& error) {
            // Peers can cause a shortage, so it fails this run and does not throw.
            if (!lacks_descriptors(error.code()) &&
                error.code() != std::errc::resource_unavailable_try_again) {
                throw;
            }
            result_.error = error.code();
            return;
        }
        input_ = without_blocking(process_.take_input());
        output_ = without_blocking(process_.take_output());
        errors_ = without_blocking(process_.take_errors());
    }

    Task<RunResult> finish() {
        if (result_.error) {
            co_return std::move(result_);
        }
        try {
            const Duration limit = timeout_ == Duration::zero() ? Duration::max() : timeout_;
            (co_await timeout(limit, exchange())).value();
            co_return std::move(result_);
        } catch (const std::system_error& error) {
            result_.error = error.code();
        }
        // A grandchild may hold the pipes open for ever, so only what is in them now counts.
        process_.signal(SIGKILL);
        read_available(output_, result_.output);
        read_available(errors_, result_.errors);
        (void)co_await timeout(grace, note_exit());
        co_return std::move(result_);
    }

private:
    /// How long a killed child gets to end, in case it is stuck in the kernel.
    static constexpr std::chrono::seconds grace{1};
    /// Enough to empty the largest pipe that Linux gives by default, which holds 1 MiB.
    static constexpr int reads_at_once = 65;

    // Nobody shares the open file of the host's end.
    static Descriptor without_blocking(Descriptor pipe) {
        if (pipe) {
            make_nonblocking(pipe.get());
        }
        return pipe;
    }

    // A forked child of the host must take none of the parent's data, nor send the input again.
    std::error_code fork_error() const noexcept {
        return made_at_fork_count_ != fork_count() ? system_error(ECHILD) : std::error_code{};
    }

    // Throws std::system_error if the run must be cut short.
    Task<> exchange() {
        co_await any(feed(), all(collect(output_, result_.output), collect(errors_, result_.errors),
                                 note_exit()));
    }

    // This ends only by an error, because the end of the input does not end the run.
    Task<> feed() {
        for (WatchedFd watched{input_.get()}; !unsent_.empty();) {
            (co_await watched.writable()).value();
            const std::error_code error =
                fork_error() ? fork_error() : write_some(input_.get(), unsent_).error;
            if (error == std::errc::broken_pipe) {
                // A program need not read all of its input.
                unsent_.clear();
            } else if (error) {
                throw std::system_error{error};
            }
        }
        input_.reset();
        co_await std::suspend_always{};
    }

    Task<> collect(Descriptor& pipe, std::string& text) {
        for (WatchedFd watched{pipe.get()}; pipe;) {
            (co_await watched.readable()).value();
            Result<>{read_available(pipe, text)}.value();
        }
    }

    // Closes the pipe at the end of its data.
    std::error_code read_available(Descriptor& pipe, std::string& text) const {
        std::array<char, 16 * 1024> piece;
        for (int count = 0; count < reads_at_once && pipe && !fork_error(); ++count) {
            const Outcome outcome = outcome_of_read(
                uninterrupted([&] { return ::read(pipe.get(), piece.data(), piece.size()); }));
            const std::size_t room = limit_ - text.size();
            try {
                text.append(piece.data(), std::min(outcome.bytes, room));
            } catch (const std::bad_alloc&) {
                return system_error(ENOMEM);
            }
            if (outcome.bytes > room) {
                return Error::output_too_large;
            }
            if (outcome.status == Outcome::end) {
                pipe.reset();
            } else if (outcome.status != Outcome::done) {
                return outcome.error;
            }
        }
        return fork_error();
    }

    Task<> note_exit() {
        const Result<ExitStatus> status = co_await process_.wait();
        result_.status = status.value_or(ExitStatus{});
        result_.error = result_.error ? result_.error : status.error();
    }

    std::size_t limit_;
    Duration timeout_;
    Buffer unsent_;
    RunResult result_;
    unsigned made_at_fork_count_ = fork_count();
    Descriptor input_;
    Descriptor output_;
    Descriptor errors_;
    /// Last, so that the child is killed before it can take a closed pipe for the end of its input.
    Process process_;
};

Task<> run_and_report(std::unique_ptr<Run> run, Handler<RunResult> done) {
    RunResult result = co_await run->finish();
    run.reset();
    // A child that the host has reaped already could end the run inside ProcessRun's constructor.
    co_await yield();
    done(std::move(result));
}

Task<RunResult> run_with_copies(Command command, std::string input, RunOptions options) {
    options.input = input;
    Loop& loop = co_await current_loop();
    Run run{loop, std::move(command), options};
    co_return co_await run.finish();
}

} // namespace

ProcessRun::ProcessRun(Loop& loop, Command command, Handler<RunResult> done,
                       const RunOptions& options)
    : task_{spawn(loop, run_and_report(std::make_unique<Run>(loop, std::move(command), options),
                                       std::move(done)))} {
    // The timeout counts from now.
    task_.start_now();
}

Task<RunResult> run_process(const Command& command, const RunOptions& options) {
    return run_with_copies(command, std::string{options.input}, options);
}

} // namespace evloom::net
