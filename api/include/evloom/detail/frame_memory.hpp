#pragma once

// The memory of coroutine frames and fibers. Not part of the API.

#include <evloom/export.hpp>

#include <array>
#include <cstddef>
#include <new>

namespace evloom::coro {

/// The small blocks that a thread keeps for the next call, up to 1 MiB of them. It keeps none in a
/// program that runs with a sanitizer.
struct FreeLists {
    static constexpr std::size_t size_step = 64;
    static constexpr std::size_t size_classes = 32;

    struct Block {
        Block* next;
    };

    std::array<Block*, size_classes> first{};
    /// How many more bytes may be kept.
    std::size_t room = 0;
};

// musl cannot load a library with dlopen() if it uses this quicker kind of access.
#ifdef __GLIBC__
#define EVLOOM_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) constinit thread_local
#else
#define EVLOOM_THREAD_LOCAL constinit thread_local
#endif

EVLOOM_API extern EVLOOM_THREAD_LOCAL FreeLists* free_lists;

/// For a size whose free list is empty.
EVLOOM_API void* allocate_block(std::size_t bytes);

/// Gives a class its memory from the thread's free lists.
struct Recycled {
    // NOLINTNEXTLINE(misc-new-delete-overloads): the sized form of delete is its partner
    [[gnu::always_inline]] static void* operator new(std::size_t size) {
        const std::size_t size_class = (size - 1) / FreeLists::size_step;
        const std::size_t bytes = (size_class + 1) * FreeLists::size_step;
        if (size_class >= FreeLists::size_classes) {
            return ::operator new(size);
        }
        FreeLists& lists = *free_lists;
        FreeLists::Block* const block = lists.first[size_class];
        if (block == nullptr) [[unlikely]] {
            return allocate_block(bytes);
        }
        lists.first[size_class] = block->next;
        lists.room += bytes;
        return block;
    }

    [[gnu::always_inline]] static void operator delete(void* block, std::size_t size) noexcept {
        const std::size_t size_class = (size - 1) / FreeLists::size_step;
        const std::size_t bytes = (size_class + 1) * FreeLists::size_step;
        FreeLists& lists = *free_lists;
        if (size_class >= FreeLists::size_classes || bytes > lists.room) [[unlikely]] {
            ::operator delete(block);
            return;
        }
        lists.room -= bytes;
        lists.first[size_class] = ::new (block) FreeLists::Block{lists.first[size_class]};
    }
};

} // namespace evloom::coro
