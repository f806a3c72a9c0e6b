#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <memory>
#include <memory_resource>
#include <new>

namespace evloom::compat {

/// Memory from an allocator that the program may replace at any time. Each block remembers the
/// allocator that gave it, and goes back there.
///
/// An Allocator is a small value with `void* allocate(std::size_t)`, which returns null on failure,
/// and `void release(void*)`. The default value stands for the C library's.
template <typename Allocator>
class HookedMemory final : public std::pmr::memory_resource {
public:
    /// The one of the process. It is never destroyed, since loops may run while the process exits.
    static HookedMemory& instance() noexcept {
        alignas(HookedMemory) static std::byte room[sizeof(HookedMemory)];
        static auto* const memory = new (room) HookedMemory;
        return *memory;
    }

    /// Not while another thread allocates.
    void use(Allocator allocator) noexcept { allocator_ = allocator; }

private:
    /// Lies just before the bytes that were asked for.
    struct Origin {
        Allocator allocator;
        void* block;
    };

    HookedMemory() = default;

    void* do_allocate(std::size_t size, std::size_t alignment) override {
        constexpr std::size_t most = std::numeric_limits<std::ptrdiff_t>::max() / 2;
        alignment = std::max(alignment, alignof(Origin));
        std::size_t room = size + alignment - 1;
        const Allocator allocator = allocator_;
        void* block = size <= most ? allocator.allocate(sizeof(Origin) + room) : nullptr;
        if (block == nullptr) {
            throw std::bad_alloc{};
        }
        void* bytes = static_cast<std::byte*>(block) + sizeof(Origin);
        std::align(alignment, size, bytes, room);
        new (static_cast<Origin*>(bytes) - 1) Origin{allocator, block};
        return bytes;
    }

    void do_deallocate(void* bytes, std::size_t, std::size_t) override {
        const Origin origin = static_cast<Origin*>(bytes)[-1];
        origin.allocator.release(origin.block);
    }

    bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }

    Allocator allocator_{};
};

} // namespace evloom::compat
