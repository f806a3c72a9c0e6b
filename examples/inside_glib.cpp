// evloom inside a GLib main loop. The two take turns: a GLib timeout starts an evloom timer, which
// adds the next GLib timeout. A signal, which evloom watches, ends the program.

#include <evloom/evloom.hpp>

#include <glib-unix.h>

#include <csignal>
#include <iostream>
#include <memory>

using namespace std::chrono_literals;

namespace {

// An exception must not pass through GLib's C frames, so these two are noexcept.
gboolean step(int, GIOCondition, gpointer loop) noexcept {
    static_cast<evloom::Loop*>(loop)->run_nowait();
    return G_SOURCE_CONTINUE;
}

gboolean on_glib_timeout(gpointer timer) noexcept {
    std::cout << "glib\n";
    // The descriptor tells GLib of the new timer; there is nothing else to do.
    static_cast<evloom::Timer*>(timer)->start(5ms);
    return G_SOURCE_REMOVE;
}

} // namespace

int main() try {
    const std::unique_ptr<GMainLoop, decltype(&g_main_loop_unref)> host{
        g_main_loop_new(nullptr, FALSE), &g_main_loop_unref};
    auto loop = evloom::open_loop({.required = evloom::Capabilities::embeddable});
    const guint source = g_unix_fd_add(loop.pollable_fd(), G_IO_IN, &step, &loop);

    evloom::Signal terminate{loop, [&] {
                                 std::cout << "signal\n";
                                 g_main_loop_quit(host.get());
                             }};
    terminate.start(SIGTERM);

    int turns = 3;
    evloom::Timer timer{loop, [&] {
                            std::cout << "evloom\n";
                            if (--turns > 0) {
                                g_timeout_add(5, &on_glib_timeout, &timer);
                            } else {
                                std::raise(SIGTERM);
                            }
                        }};
    g_timeout_add(5, &on_glib_timeout, &timer);

    g_main_loop_run(host.get());
    g_source_remove(source);
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
