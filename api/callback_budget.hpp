#pragma once

#include <evloom/detail/head.hpp>

#include <algorithm>

namespace evloom::core {

/// Keeps callbacks and tasks that set each other off from making one iteration go on for ever.
///
/// An event and what it sets off form a chain, whose links Head::generation counts. The first links
/// are free, so a busy task never delays what follows from I/O. Further links count against one
/// budget, and those that exceed it are postponed to the next iteration.
class CallbackBudget {
public:
    /// The generation of an event that has been postponed. It is sure to be delivered in the next
    /// iteration, with a few free links after it.
    static constexpr Head::Generation postponed{12};

    /// Returns false if the event must be postponed.
    bool admits(Head::Generation event) noexcept { return event != counted || --left_ >= 0; }

    /// An internal watcher starts a new chain.
    static Head::Generation generation_of(const Head& watcher) noexcept {
        return (watcher.flags & Head::internal) != 0 ? Head::Generation{} : watcher.generation;
    }

    /// The generation of the events that an event sets off.
    static Head::Generation after(Head::Generation event) noexcept {
        return std::min(Head::Generation(int(event) + 1), counted);
    }

    /// For an event in a chain that is sure to end.
    static void exempt(Head::Generation& event) noexcept {
        event = std::min(event, Head::Generation(int(counted) - 1));
    }

private:
    static constexpr Head::Generation counted{16};

    int left_ = 256;
};

} // namespace evloom::core
