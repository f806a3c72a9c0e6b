#pragma once

#include <algorithm>
#include <cstddef>
#include <memory_resource>
#include <type_traits>

namespace evloom::core {

/// Room for plain records. Unlike a vector it initialises nothing, so room that is reserved for
/// the worst case and never used takes no resident memory.
template <typename T>
class RawArray {
    static_assert(std::is_trivially_copyable_v<T>);

public:
    explicit RawArray(std::pmr::memory_resource* memory) noexcept : allocator_{memory} {}
    RawArray(const RawArray&) = delete;
    RawArray& operator=(const RawArray&) = delete;
    ~RawArray() { free(); }

    std::size_t capacity() const noexcept { return capacity_; }
    T* data() const noexcept { return items_; }
    T& operator[](std::size_t index) const noexcept { return items_[index]; }

    /// Doubles the room, and keeps the first `used` items.
    void grow(std::size_t used) {
        const std::size_t capacity = std::max<std::size_t>(64, 2 * capacity_);
        T* items = allocator_.allocate(capacity);
        std::copy_n(items_, std::min(used, capacity_), items);
        free();
        items_ = items;
        capacity_ = capacity;
    }

private:
    void free() noexcept {
        if (items_ != nullptr) {
            allocator_.deallocate(items_, capacity_);
        }
    }

    T* items_ = nullptr;
    std::size_t capacity_ = 0;
    std::pmr::polymorphic_allocator<T> allocator_;
};

} // namespace evloom::core
