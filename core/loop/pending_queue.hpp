#pragma once

#include "core/loop/table_support.hpp"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

namespace evloom::core {

/// The watchers that wait for their callback, in one list for each priority.
///
/// The lists share one pool of nodes, so a single reservation covers a watcher whatever its
/// priority, and push() cannot fail. Head::pending is the index of the watcher's node.
///
/// Priorities are numbered as levels, from 1 up. Level 0 holds the watchers that are postponed to
/// the next iteration. They count as pending, but pop() leaves them alone.
class PendingQueue {
public:
    /// Where a watcher joins its list. The front is called first.
    enum class End : bool { back, front };

    struct Event {
        Head* watcher;
        int events;
    };

    PendingQueue(std::pmr::memory_resource* memory, int lowest, int highest, End usual_end)
        : nodes_(1, memory), lists_(highest - lowest + 2, memory), lowest_{lowest},
          highest_{highest}, usual_end_{usual_end} {}

    std::size_t size() const noexcept { return size_; }
    bool empty() const noexcept { return size_ == 0; }

    /// How many watchers can be pending at once.
    std::size_t capacity() const noexcept { return nodes_.capacity() - 1; }
    /// The capacity to plan for. An eighth stays spare, so that reclaim_cancelled() runs rarely.
    std::size_t room() const noexcept { return nodes_.capacity() - nodes_.capacity() / 8; }
    [[gnu::noinline]] void grow() {
        // The limit also bounds the number of watchers, which keeps Head::slot within 30 bits.
        constexpr std::size_t most_nodes = std::size_t{1} << 27;
        if (nodes_.capacity() >= most_nodes) {
            throw std::bad_alloc{};
        }
        nodes_.reserve(std::max<std::size_t>(64, 2 * nodes_.capacity()));
    }

    /// Frees the room beyond what `watchers` need. The queue must be empty.
    void shrink(std::size_t watchers) {
        clear();
        set_capacity(nodes_, 2 * watchers + 64);
    }

    /// Changes the range of priorities. The queue must be empty.
    void set_range(int lowest, int highest) {
        clear();
        lists_.resize(highest - lowest + 2);
        lowest_ = lowest;
        highest_ = highest;
    }

    Head::Generation generation() const noexcept { return generation_; }
    void set_generation(Head::Generation generation) noexcept { generation_ = generation; }

    /// A watcher that is pending already keeps its place, and gets the further events.
    [[gnu::always_inline]] void push(Head& watcher, int events, End end) noexcept {
        push_at(level_of(watcher), watcher, events, end);
    }
    [[gnu::always_inline]] void push(Head& watcher, int events) noexcept {
        push(watcher, events, usual_end_);
    }

    /// push() for each watcher whose level is at least `lowest_level`.
    // Check watchers come first within their priority, whichever end the face prefers.
    [[gnu::noinline]] void push_all(std::span<Head* const> watchers, Events events,
                                    int lowest_level = 0) noexcept {
        const End end = events == Events::check ? End::front : usual_end_;
        for (auto next = watchers.begin(); next != watchers.end();) {
            Head& leader = **next++;
            const int level = level_of(leader);
            if (level >= lowest_level && push_at(level, leader, bits(events), end) &&
                next != watchers.end()) {
                next += push_followers(leader, {next, watchers.end()}, end);
            }
        }
    }

    /// push() for an event that has come from the kernel by way of an internal watcher. Like I/O,
    /// it is called before the timers of its priority, but after the check watchers.
    [[gnu::noinline]] void push_ahead(Head& watcher, int events) noexcept {
        if (watcher.pending != 0 || usual_end_ == End::front) {
            push(watcher, events);
            return;
        }
        const Index index = make_node(watcher, events);
        const int level = level_of(watcher);
        Index* place = &lists_[level].first;
        while (*place != none && (nodes_[*place].events & bits(Events::check)) != 0) {
            place = &nodes_[*place].next;
        }
        if (*place == none) {
            link(index, level, End::back);
        } else {
            nodes_[index].next = std::exchange(*place, index);
        }
    }

    void push_error(Head& watcher, int error, int events = 0) noexcept {
        watcher.error = static_cast<std::uint16_t>(error);
        push(watcher, events | bits(Events::error));
    }

    void postpone(Head& watcher, int events) noexcept {
        push_at(postponed_level, watcher, events, End::back);
    }
    bool has_postponed() const noexcept {
        return size_ != 0 && lists_[postponed_level].first != none;
    }
    [[gnu::noinline]] void release_postponed() noexcept {
        for (Index next = std::exchange(lists_[postponed_level].first, none); next != none;) {
            const Index index = std::exchange(next, std::exchange(nodes_[next].next, none));
            if (Head* watcher = nodes_[index].watcher) {
                link(index, level_of(*watcher), End::back);
            } else {
                free_node(index);
            }
        }
    }

    /// Returns the events that the watcher would have got. Its emptied node stays in the list.
    int cancel(Head& watcher) noexcept {
        if (watcher.pending == 0) [[likely]] {
            return 0;
        }
        Node& node = nodes_[std::exchange(watcher.pending, 0)];
        node.watcher = nullptr;
        --size_;
        return node.events;
    }

    int events_of(const Head& watcher) const noexcept {
        return watcher.pending != 0 ? nodes_[watcher.pending].events : 0;
    }

    /// Takes the front watcher of the highest priority.
    std::optional<Event> pop() noexcept {
        if (size_ == 0) {
            clear();
            return std::nullopt;
        }
        const Node node = nodes_[find_front()];
        if (top_ == postponed_level) [[unlikely]] {
            return std::nullopt;
        }
        drop_front();
        node.watcher->pending = 0;
        --size_;
        return Event{node.watcher, node.events};
    }

    int level_of(const Head& watcher) const noexcept {
        return std::clamp(watcher.priority, lowest_, highest_) - lowest_ + 1;
    }

    int top_bound() const noexcept { return top_; }
    /// The highest level with a pending watcher; -1 if there is none.
    int top_level() noexcept {
        size_ == 0 ? clear() : static_cast<void>(find_front());
        return size_ == 0 ? -1 : top_;
    }

    /// Drops every event without touching the watchers, which may be gone. The pool starts afresh,
    /// so that the next batch lies in memory in the order of its use.
    void clear() noexcept {
        for (; top_ > 0; --top_) {
            lists_[top_].first = none;
        }
        lists_[0].first = free_ = none;
        size_ = 0;
        nodes_.erase(nodes_.begin() + 1, nodes_.end());
    }

    void for_each(const std::function<void(Head&)>& visit) const {
        for (int level = top_; level >= 0; --level) {
            for (Index index = lists_[level].first; index != none; index = nodes_[index].next) {
                if (Head* watcher = nodes_[index].watcher) {
                    visit(*watcher);
                }
            }
        }
    }

    void verify() const {
        std::size_t found = 0;
        for (int level = 0; const List& list : lists_) {
            expect(level++ <= top_ || list.first == none,
                   "no watcher is pending above the top level");
            for (Index index = list.first; index != none; index = nodes_[index].next) {
                const Node& node = nodes_[index];
                expect(node.next != none || index == list.last, "a pending list knows its end");
                if (node.watcher != nullptr) {
                    expect(node.watcher->pending == index, "a pending watcher knows its place");
                    ++found;
                }
            }
        }
        expect(found == size_, "the pending watchers are counted");
    }

private:
    using Index = std::int32_t;
    static constexpr Index none = 0;
    static constexpr int postponed_level = 0;

    struct Node {
        Node() noexcept {} // NOLINT(modernize-use-equals-default): resizing must write nothing
        Node(Head* head, int given) noexcept : watcher{head}, events{given}, next{none} {}
        Head* watcher;
        int events;
        Index next;
    };

    struct List {
        Index first = none;
        Index last = none;
    };

    /// Returns false if the watcher was pending already.
    [[gnu::always_inline]] bool push_at(int level, Head& watcher, int events, End end) noexcept {
        if (watcher.pending != 0) {
            nodes_[watcher.pending].events |= events;
            return false;
        }
        link(make_node(watcher, events), level, end);
        return true;
    }

    [[gnu::always_inline]] Index make_node(Head& watcher, int events) noexcept {
        auto index = static_cast<Index>(nodes_.size());
        if (free_ == none && nodes_.size() != nodes_.capacity()) [[likely]] {
            nodes_.emplace_back(&watcher, events);
        } else {
            if (free_ == none) [[unlikely]] {
                reclaim_cancelled();
            }
            index = std::exchange(free_, nodes_[free_].next);
            nodes_[index] = {&watcher, events};
        }
        watcher.pending = index;
        watcher.generation = generation_;
        ++size_;
        return index;
    }

    [[gnu::always_inline]] void link(Index index, int level, End end) noexcept {
        List& list = lists_[level];
        if (list.first == none) {
            list = {index, index};
            top_ = std::max(top_, level);
        } else if (end == End::front) {
            nodes_[index].next = std::exchange(list.first, index);
        } else {
            nodes_[std::exchange(list.last, index)].next = index;
        }
    }

    /// Lowers top_ to the first node that is not cancelled, of which there must be one.
    Index find_front() noexcept {
        for (;;) {
            if (const Index first = lists_[top_].first; first == none) {
                --top_;
            } else if (nodes_[first].watcher == nullptr) {
                drop_front();
            } else {
                return first;
            }
        }
    }

    void free_node(Index index) noexcept { nodes_[index].next = std::exchange(free_, index); }

    void drop_front() noexcept {
        Index& first = lists_[top_].first;
        free_node(std::exchange(first, nodes_[first].next));
    }

    // Links behind `leader` the next watchers that share its priority, and returns how many. With a
    // push() for each, a drop-in with many phase watchers would be slower than its original.
    [[gnu::noinline]] std::ptrdiff_t
    push_followers(const Head& leader, std::span<Head* const> watchers, End end) noexcept {
        const Head like = leader;
        const int events = nodes_[like.pending].events;
        const auto first = static_cast<Index>(nodes_.size());
        nodes_.resize(std::min(nodes_.capacity(), nodes_.size() + watchers.size()));
        Index last = like.pending;
        Index index = first;
        for (Head* watcher : watchers.first(nodes_.size() - first)) {
            if (watcher->priority != like.priority || watcher->pending != 0) {
                break;
            }
            nodes_[index] = {watcher, events};
            end == End::front ? nodes_[index].next = last : nodes_[last].next = index;
            watcher->generation = like.generation;
            watcher->pending = last = index++;
        }
        (end == End::front ? lists_[level_of(like)].first : lists_[level_of(like)].last) = last;
        nodes_.resize(index);
        size_ += index - first;
        return index - first;
    }

    [[gnu::noinline]] void reclaim_cancelled() noexcept {
        for (List& list : lists_) {
            for (Index* link = &list.first; *link != none;) {
                Node& node = nodes_[*link];
                if (node.watcher == nullptr) {
                    free_node(std::exchange(*link, node.next));
                } else {
                    list.last = *link;
                    link = &node.next;
                }
            }
        }
    }

    /// Node 0 stands for `none`.
    std::pmr::vector<Node> nodes_;
    std::pmr::vector<List> lists_;
    std::size_t size_ = 0;
    Index free_ = none;
    /// The lists above this level are empty.
    int top_ = 0;
    int lowest_;
    int highest_;
    End usual_end_;
    Head::Generation generation_{};
};

} // namespace evloom::core
