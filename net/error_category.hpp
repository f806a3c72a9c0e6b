#pragma once

#include <string>
#include <system_error>

namespace evloom::net {

/// The category of the errors in `Code`.
template <typename Code>
class ErrorCategory final : public std::error_category {
public:
    using Describe = std::string (*)(Code);
    /// Gives the standard error to which a code compares equal, or `std::errc{}` for none.
    using Classify = std::errc (*)(Code) noexcept;

    constexpr ErrorCategory(const char* name, Describe describe,
                            Classify classify = nullptr) noexcept
        : name_{name}, describe_{describe}, classify_{classify} {}

    const char* name() const noexcept override { return name_; }
    std::string message(int value) const override { return describe_(static_cast<Code>(value)); }

    std::error_condition default_error_condition(int value) const noexcept override {
        const std::errc kind =
            classify_ != nullptr ? classify_(static_cast<Code>(value)) : std::errc{};
        return kind != std::errc{} ? kind : std::error_condition{value, *this};
    }

private:
    const char* name_;
    Describe describe_;
    Classify classify_;
};

} // namespace evloom::net
