#pragma once

// A list whose entries hold their own links, so that joining it cannot fail. Not part of the API.

#include <utility>

namespace evloom::coro {

template <typename Entry>
class List;

/// The base of an `Entry` of a List. The entry leaves the list when it is destroyed.
template <typename Entry>
class Link {
public:
    Link() noexcept = default;
    Link(Link&&) noexcept {}
    ~Link() {
        if (queued()) {
            unlink();
        }
    }

    bool queued() const noexcept { return next_ != this; }

    void unlink() noexcept {
        previous_->next_ = next_;
        next_->previous_ = previous_;
        next_ = previous_ = this;
    }

private:
    friend List<Entry>;

    Link* next_ = this;
    Link* previous_ = this;
};

template <typename Entry>
class List {
public:
    List() noexcept = default;
    List(List&&) = delete;

    bool empty() const noexcept { return !ends_.queued(); }
    /// Null past the last.
    Entry* first() noexcept { return after(ends_); }
    Entry* after(Link<Entry>& entry) noexcept {
        // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDelete): it does not count a fiber's owners
        return entry.next_ == &ends_ ? nullptr : static_cast<Entry*>(entry.next_);
    }

    void push(Link<Entry>& entry) noexcept { append(entry, entry); }

    /// Moves the entries of another list to the back of this one.
    void take_all(List& other) noexcept {
        if (!other.empty()) {
            append(*std::exchange(other.ends_.next_, &other.ends_),
                   *std::exchange(other.ends_.previous_, &other.ends_));
        }
    }

private:
    void append(Link<Entry>& head, Link<Entry>& tail) noexcept {
        Link<Entry>* const last = std::exchange(ends_.previous_, &tail);
        tail.next_ = &ends_;
        head.previous_ = last;
        last->next_ = &head;
    }

    Link<Entry> ends_;
};

} // namespace evloom::coro
