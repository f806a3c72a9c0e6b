#include <evloom/folder.hpp>

#include "api/watchers/folder_tree.hpp"

namespace evloom {

/// Hands out the changes of the tree. The awaiters share its ownership.
struct __attribute__((visibility("hidden"))) Folder::State : std::enable_shared_from_this<State> {
    State(Loop& loop, std::function<void(const FolderChange&)> callback)
        : on_change{std::move(callback)}, delivery{loop, [this] { deliver(); }} {}

    bool has_change() const noexcept { return tree && tree->has_change(); }

    void update_liveness() noexcept {
        if (tree) {
            tree->set_keeps_loop_alive(on_change ? keeps_loop_alive : !waiters.empty());
        }
    }

    // The next call is scheduled first, because the program may throw or destroy the Folder.
    void deliver() {
        if (!has_change() || (!on_change && waiters.empty())) {
            return;
        }
        const std::shared_ptr<State> self = shared_from_this();
        delivery.schedule();
        if (on_change) {
            on_change(tree->take_change());
        } else {
            const Continuation task = waiters.first()->leave();
            update_liveness();
            task.resume();
        }
    }

    const std::function<void(const FolderChange&)> on_change;
    coro::WaitQueue waiters;
    bool keeps_loop_alive = true;
    Deferred delivery;
    /// Nothing once the Folder is destroyed.
    std::optional<folders::Tree> tree;
};

Folder::Folder(Loop& loop, const std::string& path,
               std::function<void(const FolderChange&)> on_change, const WatchOptions& options)
    : state_{std::make_shared<State>(loop, std::move(on_change))} {
    state_->tree.emplace(path, options, state_->delivery);
    state_->update_liveness();
}

Folder::~Folder() {
    state_->delivery.stop();
    state_->tree.reset();
    state_->waiters.resume_all_later();
}

Folder::Next Folder::next() const {
    if (state_->on_change) {
        throw std::logic_error{"evloom: a Folder with a callback cannot be awaited"};
    }
    return Next{*this};
}

const std::string& Folder::path() const noexcept {
    return state_->tree->path();
}

void Folder::set_keeps_loop_alive(bool keeps) noexcept {
    state_->keeps_loop_alive = keeps;
    state_->update_liveness();
}

Folder::Next::~Next() {
    if (waiter_.queued()) {
        waiter_.leave();
        state_->update_liveness();
    }
}

bool Folder::Next::await_ready() const noexcept {
    return !state_->tree || (state_->waiters.empty() && state_->has_change());
}

void Folder::Next::await_suspend(Continuation task) noexcept {
    state_->waiters.push(waiter_, task);
    state_->update_liveness();
}

Result<FolderChange> Folder::Next::await_resume() {
    if (!state_->has_change()) {
        return std::errc::operation_canceled;
    }
    return state_->tree->take_change();
}

} // namespace evloom
