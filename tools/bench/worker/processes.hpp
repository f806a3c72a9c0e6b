#pragma once

#include "worker/sockets.hpp"

#include <sys/types.h>

#include <string>

namespace bench {

/// Ties this thread, and the processes that it starts, to the processor that it is on. Waking one
/// of them does not interrupt another, so they take turns.
void share_this_processor();

/// Starts a child that ends at once. It copies no memory, so its cost is the same in every worker.
pid_t start_brief_child();

/// A file in /tmp, which is removed with this object.
class ScratchFile {
public:
    ScratchFile();
    ~ScratchFile();

    const std::string& path() const { return path_; }
    /// Appends a byte.
    void grow();

private:
    std::string path_ = "/tmp/evbench-XXXXXX";
    Descriptor file_;
};

} // namespace bench
