#pragma once

// Awaiting several things side by side: all(), any() and race().

#include <evloom/detail/fiber.hpp>
#include <evloom/task.hpp>

#include <cstddef>
#include <tuple>
#include <variant>
#include <vector>

namespace evloom {
namespace coro {

/// Runs each task in a fiber of its own, which lasts no longer than the wait. Gives the index of
/// the task that ended last.
class EVLOOM_API Members {
public:
    enum class Until { all_end, first_ends };

    Members(std::vector<Task<>> tasks, Until until) noexcept
        : tasks_{std::move(tasks)}, needed_{until == Until::first_ends ? 1 : tasks_.size()},
          until_{until} {}
    Members(Members&&) = delete;
    ~Members() { cancel(); }

    bool await_ready() const noexcept { return needed_ == 0; }
    void await_suspend(Continuation owner);
    std::size_t await_resume() const {
        if (exception_) {
            std::rethrow_exception(exception_);
        }
        return last_;
    }

private:
    Task<> run(std::size_t index);
    void cancel() noexcept;

    std::vector<Task<>> tasks_;
    std::size_t needed_;
    Until until_;
    std::size_t last_ = 0;
    std::exception_ptr exception_;
    Continuation owner_;
    std::vector<FiberPointer<void>> fibers_;
};

/// What awaiting an `A` gives, with std::monostate in place of void.
template <typename A>
using Element =
    std::conditional_t<std::is_void_v<AwaitedValue<A>>, std::monostate, AwaitedValue<A>>;

template <typename A>
concept Action = std::is_void_v<AwaitedValue<A>>;

// g++ takes these frames for classes of a header that hold a program's file-local types.
#ifndef __clang__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif

/// A member that awaits one thing, and makes `slot` from `tag` and the value.
template <typename A, typename Value, typename... Tag>
Task<> fill(std::optional<Value>& slot, A awaitable, Tag... tag) {
    if constexpr (requires { awaitable.note_is_whole_task(); }) {
        awaitable.note_is_whole_task();
    }
    if constexpr (Action<A>) {
        co_await std::move(awaitable);
        slot.emplace(tag...);
    } else {
        auto&& value = co_await std::move(awaitable);
        slot.emplace(tag..., std::forward<decltype(value)>(value));
    }
}

template <typename... Tasks>
std::vector<Task<>> list_of(Tasks... tasks) {
    std::vector<Task<>> list;
    list.reserve(sizeof...(tasks));
    (list.push_back(std::move(tasks)), ...);
    return list;
}

template <typename Values, std::size_t... index, typename... A>
Task<Values> await_all(std::index_sequence<index...>, A... awaitables) {
    std::tuple<std::optional<Element<A>>...> slots;
    Members members{list_of(fill(std::get<index>(slots), std::move(awaitables))...),
                    Members::Until::all_end};
    co_await members;
    if constexpr (!std::is_void_v<Values>) {
        co_return Values{std::move(*std::get<index>(slots))...};
    }
}

template <typename T>
Task<std::vector<T>> await_all(std::vector<Task<T>> tasks) {
    std::vector<std::optional<T>> slots(tasks.size());
    std::vector<Task<>> fillers;
    fillers.reserve(tasks.size());
    for (Task<T>& task : tasks) {
        fillers.push_back(fill(slots[fillers.size()], std::move(task)));
    }
    std::vector<T> values;
    values.reserve(slots.size());
    Members members{std::move(fillers), Members::Until::all_end};
    co_await members;
    for (std::optional<T>& slot : slots) {
        values.push_back(std::move(*slot));
    }
    co_return values;
}

/// `Answer` is the variant, or std::size_t for only its index.
template <typename Answer, std::size_t... index, typename... A>
Task<Answer> await_first(std::index_sequence<index...>, A... awaitables) {
    std::optional<std::variant<Element<A>...>> first;
    Members members{list_of(fill(first, std::move(awaitables), std::in_place_index<index>)...),
                    Members::Until::first_ends};
    co_await members;
    if constexpr (std::is_same_v<Answer, std::size_t>) {
        co_return first->index();
    } else {
        co_return std::move(*first);
    }
}

#ifndef __clang__
#pragma GCC diagnostic pop
#endif

} // namespace coro

/// Runs tasks side by side until all have returned. If one throws, the others are cancelled and the
/// exception passes on. They are cancelled with the task that awaits this, so they may refer to its
/// variables.
///
/// Throws std::invalid_argument for the result of calling a lambda with captures, like spawn(). Put
/// the lambda itself into the vector, with emplace_back().
EVLOOM_API Task<> all(std::vector<Task<>> tasks);

/// The same, and gives the values in the order of the tasks.
template <typename T>
Task<std::vector<T>> all(std::vector<Task<T>> tasks) {
    for (const Task<T>& task : tasks) {
        coro::refuse_borrowed_captures(task);
    }
    return coro::await_all(std::move(tasks));
}

/// The same for any awaitables. Gives a std::tuple of their values, with std::monostate for each
/// that has none, or nothing if none has a value. It takes the result of calling any lambda, so
/// await it in the same expression.
template <typename... A>
auto all(A... awaitables) {
    constexpr bool valid = (coro::Awaitable<A> && ...);
    static_assert(valid, "evloom: all() takes things to await; if one is a function, call it");
    if constexpr (valid) {
        using Values =
            std::conditional_t<(coro::Action<A> && ...), void, std::tuple<coro::Element<A>...>>;
        return coro::await_all<Values>(std::index_sequence_for<A...>{}, std::move(awaitables)...);
    } else {
        return Task<>{};
    }
}

/// Like all(), but the first to end cancels the others. Gives its index. Throws
/// std::invalid_argument if there are no tasks.
EVLOOM_API Task<std::size_t> any(std::vector<Task<>> tasks);

/// The same for any awaitables that give nothing, so that no value or failure is dropped unseen.
template <typename... A>
Task<std::size_t> any(A... awaitables) {
    constexpr bool valid = (coro::Action<A> && ...);
    static_assert(valid, "evloom: any() takes things to await that give nothing; see race()");
    if constexpr (valid && sizeof...(A) > 0) {
        return coro::await_first<std::size_t>(std::index_sequence_for<A...>{},
                                              std::move(awaitables)...);
    } else {
        return any(std::vector<Task<>>{});
    }
}

/// Like any(), for any awaitables. Gives a std::variant with the value of the first to end, at its
/// index, and with std::monostate for one that has none. They begin in their order, so of those
/// that need no waiting the first wins, and the later ones never begin.
template <typename... A>
auto race(A... awaitables) {
    constexpr bool valid = sizeof...(A) > 0 && (coro::Awaitable<A> && ...);
    static_assert(valid, "evloom: race() takes things to await; if one is a function, call it");
    if constexpr (valid) {
        return coro::await_first<std::variant<coro::Element<A>...>>(std::index_sequence_for<A...>{},
                                                                    std::move(awaitables)...);
    } else {
        return Task<std::variant<std::monostate>>{};
    }
}

} // namespace evloom
