#pragma once

#include "loader/failure.hpp"

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

namespace evloom::contract {

using Trial = std::function<std::optional<loader::Failure>()>;

/// Runs a trial in a child process, so that a crash, a hang or a seccomp filter that kills is just
/// another failure. Throws std::system_error if there can be no child.
std::optional<loader::Failure> run_isolated(const Trial& trial, std::chrono::seconds time_limit);

std::shared_ptr<void> map_shared(std::size_t size);

/// A zeroed object of a trivial type, through which a trial can hand back a result.
template <class T>
std::shared_ptr<T> share_with_children() {
    return std::static_pointer_cast<T>(map_shared(sizeof(T)));
}

} // namespace evloom::contract
