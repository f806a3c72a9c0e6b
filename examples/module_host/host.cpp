// Usage: module_host MODULE FOLDER [CYCLES]
// A long-lived host that knows nothing of evloom. Again and again it loads a module that owns a
// loop, has it reload its configuration on SIGHUP and on a change of the file, has it fork a
// worker, and unloads it. Then it checks that nothing is left. The configuration is written to
// FOLDER.

#include "module.hpp"

#include <dlfcn.h>
#include <malloc.h>
#include <poll.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <memory>
#include <thread>
#include <vector>

namespace fs = std::filesystem;
using namespace std::chrono_literals;

namespace {

void require(bool holds, const std::string& otherwise) {
    if (!holds) {
        throw std::runtime_error{otherwise};
    }
}

void write_configuration(const fs::path& path, const std::string& setting) {
    const fs::path draft = fs::path{path} += ".new";
    std::ofstream{draft} << setting << '\n';
    fs::rename(draft, path);
}

/// The host's event loop.
void serve_until(Module& module, const std::function<bool()>& done, const std::string& goal) {
    while (!done()) {
        pollfd watched{module.descriptor(), POLLIN, 0};
        require(poll(&watched, 1, 30'000) != 0, "the module did not " + goal);
        module.step();
    }
}

void exercise(Module& module, const fs::path& configuration) {
    serve_until(
        module, [&] { return module.setting() == "first"; }, "read its file");
    const int loads = module.loads();
    std::raise(SIGHUP);
    serve_until(
        module, [&] { return module.loads() > loads; }, "reload on SIGHUP");
    write_configuration(configuration, "second");
    serve_until(
        module, [&] { return module.setting() == "second"; }, "notice the change");
    module.start_worker();
    serve_until(
        module, [&] { return module.worker_succeeded(); }, "see its worker succeed");
}

void run_cycle(const char* module_path, const fs::path& configuration) {
    write_configuration(configuration, "first");
    void* const library = dlopen(module_path, RTLD_NOW);
    void* const entry = library != nullptr ? dlsym(library, "open_module") : nullptr;
    if (entry == nullptr) {
        throw std::runtime_error{dlerror()};
    }
    const auto open = reinterpret_cast<decltype(&open_module)>(entry);
    std::unique_ptr<Module> module{open(configuration.c_str())};
    exercise(*module, configuration);
    // Its signal and file watchers are still active.
    module.reset();
    dlclose(library);
    require(dlopen(module_path, RTLD_NOW | RTLD_NOLOAD) == nullptr, "the module is still loaded");
}

long entries_of(const char* folder) {
    return std::distance(fs::directory_iterator{folder}, {});
}

std::vector<void (*)(int)> signal_handlers() {
    std::vector<void (*)(int)> handlers;
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction action {};
        sigaction(number, nullptr, &action);
        handlers.push_back(action.sa_handler);
    }
    return handlers;
}

bool has_one_thread() {
    // The kernel lists a thread for a moment after it was joined.
    for (int tries = 0; tries < 10'000 && entries_of("/proc/self/task") > 1; ++tries) {
        std::this_thread::sleep_for(1ms);
    }
    return entries_of("/proc/self/task") == 1;
}

long heap_in_use() {
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<long>(heap.uordblks + heap.hblkhd);
}

} // namespace

int main(int argc, char** argv) try {
    const int cycles = argc == 4 ? std::atoi(argv[3]) : 1000;
    if (argc < 3 || argc > 4 || cycles < 1) {
        std::cerr << "usage: module_host MODULE FOLDER [CYCLES]\n";
        return 2;
    }
    const fs::path configuration = fs::path{argv[2]} / "module.conf";
    std::signal(SIGHUP, [](int) {});
    const auto handlers = signal_handlers();
    const long descriptors = entries_of("/proc/self/fd");

    // The first cycles load libevloom and its plugin, which stay, and fill malloc's caches.
    constexpr int warm_up = 20;
    long heap = 0;
    for (int cycle = -warm_up; cycle < cycles; ++cycle) {
        heap = cycle == 0 ? heap_in_use() : heap;
        run_cycle(argv[1], configuration);
        require(signal_handlers() == handlers, "a signal handler is left");
        require(entries_of("/proc/self/fd") == descriptors, "a descriptor is left");
        require(has_one_thread(), "a thread is left");
        require(waitpid(-1, nullptr, WNOHANG) < 0, "a child is left");
    }
    // The caches vary by a few kilobytes. Leaking one block in each cycle would take 32 bytes.
    const long growth = heap_in_use() - heap;
    require(growth < 16 * 1024, "the heap grew by " + std::to_string(growth) + " bytes");
    std::cout << cycles << " cycles left no descriptor, handler, thread or child; the heap grew by "
              << growth << " bytes\n";
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
