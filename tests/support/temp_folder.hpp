#pragma once

#include <string>
#include <string_view>

namespace evloom::test {

/// A new, empty folder that is removed with all that it holds.
class TempFolder {
public:
    TempFolder();
    TempFolder(const TempFolder&) = delete;
    TempFolder& operator=(const TempFolder&) = delete;
    ~TempFolder();

    /// Absolute, and free of symbolic links.
    const std::string& path() const noexcept { return path_; }
    std::string operator/(const std::string& name) const { return path_ + '/' + name; }

    /// Creates or overwrites a file, makes the folders on the way to it, and returns its path.
    std::string write(const std::string& name, std::string_view content) const;

private:
    std::string path_;
};

} // namespace evloom::test
