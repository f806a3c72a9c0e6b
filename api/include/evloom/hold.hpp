#pragma once

namespace evloom {

/// Tells a Hold to take over a reference that the caller has retained already.
inline constexpr struct AdoptReference {
} adopt_reference;

/// Keeps an object that counts its references alive through a scope, such as one in which a
/// callback may destroy the object's owner. `T` has the noexcept members retain() and release().
template <typename T>
class Hold {
public:
    explicit Hold(T& held) noexcept : held_{held} { held.retain(); }
    Hold(T& held, AdoptReference) noexcept : held_{held} {}
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    // NOLINTNEXTLINE(clang-analyzer-*.NewDelete,clang-analyzer-unix.Malloc): it misses the count
    ~Hold() { held_.release(); }

private:
    T& held_;
};

} // namespace evloom
