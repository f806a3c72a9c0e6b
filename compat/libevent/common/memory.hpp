#pragma once

// The allocator of event_set_mem_functions(), which is the C library's by default.

#include <evloom/export.hpp>

#include <cstddef>
#include <memory_resource>
#include <new>
#include <string_view>

namespace evloom::libevent {

/// Blocks that may pass between the program and the drop-in. Null, with errno set, on failure.
EVLOOM_API void* allocate(std::size_t size) noexcept;
EVLOOM_API void release(void* block) noexcept;
/// A copy with a NUL at its end.
EVLOOM_API char* duplicate(std::string_view text) noexcept;

/// The same allocator, for an engine and for containers.
EVLOOM_API std::pmr::memory_resource* hooked_memory() noexcept;

/// A base class whose `new` and `delete` use it.
struct Hooked {
    static void* operator new(std::size_t size) {
        void* block = allocate(size);
        return block != nullptr ? block : throw std::bad_alloc{};
    }
    static void operator delete(void* block) noexcept { release(block); }
};

} // namespace evloom::libevent
