#pragma once

#include <cstddef>
#include <limits>
#include <memory_resource>
#include <new>

namespace evloom::test {

/// A memory resource that runs out on request, and knows what was not given back.
class FailingMemory final : public std::pmr::memory_resource {
public:
    /// Grants `count` more allocations, and refuses all after them.
    void fail_after(std::size_t count) noexcept { allowance_ = count; }
    void recover() noexcept { allowance_ = unlimited; }

    std::size_t refusals() const noexcept { return refusals_; }
    std::size_t bytes_in_use() const noexcept { return bytes_in_use_; }

private:
    static constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

    void* do_allocate(std::size_t size, std::size_t alignment) override {
        if (allowance_ == 0) {
            ++refusals_;
            throw std::bad_alloc{};
        }
        --allowance_;
        bytes_in_use_ += size;
        return std::pmr::new_delete_resource()->allocate(size, alignment);
    }

    void do_deallocate(void* block, std::size_t size, std::size_t alignment) override {
        bytes_in_use_ -= size;
        std::pmr::new_delete_resource()->deallocate(block, size, alignment);
    }

    bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }

    std::size_t allowance_ = unlimited;
    std::size_t refusals_ = 0;
    std::size_t bytes_in_use_ = 0;
};

} // namespace evloom::test
