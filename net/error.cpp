#include <evloom/net/error.hpp>

#include <string>

namespace evloom::net {
namespace {

class Category final : public std::error_category {
public:
    const char* name() const noexcept override { return "evloom.net"; }

    std::string message(int value) const override {
        switch (static_cast<Error>(value)) {
        case Error::connect_timeout:
            return "Timed out while connecting";
        case Error::read_timeout:
            return "Timed out waiting for the peer to send";
        case Error::write_timeout:
            return "Timed out waiting for the peer to read";
        case Error::close_timeout:
            return "Timed out waiting for the peer to read the last data";
        case Error::output_overflow:
            return "More output was queued than the stream's limit";
        case Error::no_address:
            return "No address to connect to";
        case Error::file_truncated:
            return "The file is shorter than the range to be sent";
        case Error::end_of_data:
            return "The peer has ended its data";
        case Error::line_too_long:
            return "A line is longer than the limit";
        }
        return "Unknown error";
    }

    std::error_condition default_error_condition(int value) const noexcept override {
        switch (static_cast<Error>(value)) {
        case Error::connect_timeout:
        case Error::read_timeout:
        case Error::write_timeout:
        case Error::close_timeout:
            return std::errc::timed_out;
        default:
            return {value, *this};
        }
    }
};

} // namespace

const std::error_category& error_category() noexcept {
    static const Category category;
    return category;
}

} // namespace evloom::net
