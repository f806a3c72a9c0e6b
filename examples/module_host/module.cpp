// A loadable module that owns a loop. It has no clean-up code: destructors undo everything.

#include "module.hpp"

#include <evloom/evloom.hpp>

#include <unistd.h>

#include <csignal>
#include <fstream>

using namespace std::chrono_literals;

namespace {

class Service final : public Module {
public:
    explicit Service(const char* configuration_path) {
        hangup_.start(SIGHUP);
        file_.start(configuration_path);
        reload();
    }

    int descriptor() override { return loop_.pollable_fd(); }
    void step() override { loop_.run_nowait(); }

    const std::string& setting() const override { return setting_; }
    int loads() const override { return loads_; }

    void start_worker() override {
        const pid_t pid = fork();
        if (pid < 0) {
            throw std::system_error{errno, std::generic_category(), "fork"};
        }
        if (pid == 0) {
            _exit(work());
        }
        worker_.start(pid);
    }

    bool worker_succeeded() const override { return worker_succeeded_; }

private:
    // A disk may be slow, so the file is read off the loop. A newer reload cancels an older one.
    void reload() {
        const auto read_file = [path = file_.path()] {
            std::string line;
            std::getline(std::ifstream{path}, line);
            return line;
        };
        reading_ = {loop_, read_file, [this](evloom::WorkResult<std::string> line) {
                        setting_ = line.value();
                        ++loads_;
                    }};
    }

    // The worker goes on with the loop that it inherited, and need not tell it of the fork.
    int work() noexcept try {
        hangup_.stop();
        file_.stop();
        reading_.cancel();
        int status = 1;
        evloom::Timer task{loop_, [&] { status = 0; }};
        task.start(100us);
        loop_.run();
        return status;
    } catch (const std::exception&) {
        return 1;
    }

    evloom::Loop loop_ = evloom::open_loop({.required = evloom::Capabilities::embeddable});
    evloom::Signal hangup_{loop_, [this] { reload(); }};
    evloom::Stat file_{loop_, [this] { reload(); }};
    evloom::Child worker_{loop_, [this](evloom::Events events) {
                              worker_succeeded_ =
                                  events == evloom::Events::child && worker_.status() == 0;
                          }};
    evloom::Offload reading_;
    std::string setting_;
    int loads_ = 0;
    bool worker_succeeded_ = false;
};

} // namespace

Module* open_module(const char* configuration_path) {
    return new Service{configuration_path};
}
