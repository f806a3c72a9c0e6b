#pragma once

// What a program sets for the whole process.

#include <memory_resource>

namespace evloom::libev {

/// Draws on the allocator from ev_set_allocator().
std::pmr::memory_resource& memory() noexcept;

/// Sets errno, and tells the callback from ev_set_syserr_cb() or else standard error. Returns
/// whether there was a callback, which may have put things right.
bool report_system_error(const char* message, int error);

} // namespace evloom::libev
