#pragma once

// Between libev's flags and evloom's plugins.

#include <evloom/backend.h>
#include <evloom/wishes.hpp>

namespace evloom::libev {

/// The flags that count for a new loop: the program's, or those in LIBEV_FLAGS.
unsigned effective_flags(unsigned flags) noexcept;

/// What the backend bits among the effective flags ask for. Only the program's own can stand for a
/// need to embed. Throws std::bad_alloc.
Wishes wishes_for(unsigned flags, unsigned programs_flags);

/// The backend's EVBACKEND_* bit.
unsigned bit_of(const evloom_backend& backend) noexcept;

} // namespace evloom::libev
