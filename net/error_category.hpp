#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <system_error>

namespace evloom::net {

/// A row in the table of an enum of errors.
template <typename Code>
struct ErrorRow { // NOLINT(clang-analyzer-optin.performance.Padding): most rows omit `kind`
    Code code;
    const char* text;
    /// The standard error to which the code compares equal, if there is one.
    std::errc kind{};
};

/// The category of the errors in a table, whose rows have at least the members of ErrorRow.
template <typename Row>
class ErrorCategory final : public std::error_category {
public:
    template <std::size_t size>
    constexpr ErrorCategory(const char* name, const Row (&rows)[size]) noexcept
        : name_{name}, rows_{rows} {}

    const char* name() const noexcept override { return name_; }

    std::string message(int value) const override {
        const Row* row = find(value);
        return row != nullptr ? row->text : "Unknown error";
    }

    std::error_condition default_error_condition(int value) const noexcept override {
        const Row* row = find(value);
        const bool standard = row != nullptr && row->kind != std::errc{};
        return standard ? row->kind : std::error_condition{value, *this};
    }

private:
    const Row* find(int value) const noexcept {
        const auto row =
            std::ranges::find(rows_, static_cast<decltype(Row::code)>(value), &Row::code);
        return row != rows_.end() ? &*row : nullptr;
    }

    const char* name_;
    std::span<const Row> rows_;
};

} // namespace evloom::net
