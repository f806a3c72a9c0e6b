#pragma once

#include "worker/harness.hpp"

#include <evloom/open_loop.hpp>

namespace bench {

struct EvloomLoop : evloom::Loop {
    explicit EvloomLoop(const std::string& backend) : evloom::Loop{open(backend)} {}

    static evloom::Loop open(const std::string& backend) {
        try {
            return evloom::open_loop({.backend = backend});
        } catch (const std::system_error& error) {
            // Containers often refuse io_uring. Any other backend must work.
            if (backend == "io_uring") {
                throw Unavailable{error.what()};
            }
            throw;
        }
    }
};

} // namespace bench
