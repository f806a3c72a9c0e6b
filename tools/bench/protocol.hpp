#pragma once

// The driver runs `evbench_LIBRARY WORKLOAD SIZE BACKEND MILLISECONDS`. The worker prints one
// "metric value" line for each figure, and exits with 0 only if the workload did all of its work.
// Zero milliseconds ask for a smoke run.

namespace bench {

/// The exit status of a worker whose library lacks the operation, or cannot use the backend here.
inline constexpr int exit_unavailable = 77;
/// What it prints in the first case, which is nothing to warn of.
inline constexpr const char* no_such_operation = "no such operation";

} // namespace bench
