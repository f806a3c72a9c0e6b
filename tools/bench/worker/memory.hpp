#pragma once

#include <cstddef>

namespace bench {

/// False in a build with a sanitizer, where allocation_count() stays at zero.
bool counts_allocations();
/// Calls of malloc and its relatives so far, by any library in the process.
std::size_t allocation_count();

/// The process's resident anonymous memory, after malloc has given back what it can. The first call
/// turns huge pages off, which would round every table up to 2 MiB.
double resident_bytes();

} // namespace bench
