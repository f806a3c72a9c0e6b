#pragma once

// All that the host knows of its module. evloom is no part of it.

#include <string>

class Module {
public:
    virtual ~Module() = default;

    /// The host calls step() whenever this descriptor is readable.
    virtual int descriptor() = 0;
    virtual void step() = 0;

    /// The first line of the configuration file, as it was last read, and how often that was.
    virtual const std::string& setting() const = 0;
    virtual int loads() const = 0;

    /// Forks a worker process.
    virtual void start_worker() = 0;
    virtual bool worker_succeeded() const = 0;
};

/// The caller owns the result, and deletes it before unloading the module.
extern "C" [[gnu::visibility("default")]] Module* open_module(const char* configuration_path);
