#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace evloom::recorder {

/// A function that a loop has called. It outlives the function's module.
struct Site {
    /// As the dynamic linker names the module. For the program itself that may be empty.
    std::string module;
    /// The address in the module's file, as addr2line takes it.
    std::uintptr_t offset = 0;

    // Sites::name_all() sets these, and only its thread reads them.

    /// Empty if the function has no symbol.
    std::string name;
    /// The module's path and the offset.
    std::string place;
    /// The function is one of evloom's templates, and calls no callable of the program's directly.
    bool is_wrapper = false;

    /// False if another module has taken the address since.
    bool is_still_at(const void* code) const noexcept;
    const std::string& label() const noexcept { return name.empty() ? place : name; }
};

class Sites {
public:
    /// Further functions share one site. Only generated code comes near this.
    static constexpr std::size_t most = 10'000;

    /// Returns null for evloom's own code. Any thread may call this, while the function is loaded.
    /// It opens no file.
    const Site* find(const void* code);
    /// Reads the symbols of the sites that are new. `program` is the path of the executable.
    void name_all(const std::string& program);

private:
    std::mutex mutex_;
    std::map<std::pair<std::string, std::uintptr_t>, Site> sites_;
    const Site others_{.name = "(other callbacks)"};
};

} // namespace evloom::recorder
