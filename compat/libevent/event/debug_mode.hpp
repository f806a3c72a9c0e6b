#pragma once

// event_enable_debug_mode(): a record of the events that are assigned.

#include "compat/libevent/common/interface.hpp"

namespace evloom::libevent {

/// The functions below are for when this is set.
extern bool debug_mode;

/// These report a misuse and return false if the event is in use, or has not been assigned.
bool note_assigned(const event& ev, event_base* base, const char* function) noexcept;
bool check_assigned(const event& ev, const char* function) noexcept;
void note_unassigned(const event& ev) noexcept;
void note_freed(const event_base& base) noexcept;

} // namespace evloom::libevent
