#include "compat/common/backend_choice.hpp"

#include "compat/common/diagnostics.hpp"

#include <cerrno>
#include <new>

#include <unistd.h>

namespace evloom::compat {
namespace {

// A server may enter a chroot before it makes its first loop.
[[gnu::constructor]] void load_plugins() noexcept {
    const int error = errno;
    try {
        preload_backends();
    } catch (const std::exception&) {
        // The first loop tries again, and reports what is wrong.
    }
    errno = error;
}

} // namespace

void choose_backend(std::string_view what, const Wishes& wishes, const loader::Start& start) {
    // Made first, since nothing may fail once `start` has succeeded.
    const std::string process = verbose() ? std::to_string(::getpid()) : "";
    const evloom_backend& backend = loader::choose_for_drop_in(wishes, start);
    if (!process.empty()) {
        say({"process ", process, " runs ", what, " on ", backend.name});
    }
}

void start_on_backend(std::string_view what, const Wishes& wishes, const loader::Start& start) {
    try {
        choose_backend(what, wishes, start);
    } catch (const std::system_error& error) {
        say({"cannot start ", what, ": ", error.what()});
        errno = error.code().value();
    } catch (const std::bad_alloc&) {
        say({"cannot start ", what, ": out of memory"});
        errno = ENOMEM;
    }
}

} // namespace evloom::compat
