#include <evloom/net/error.hpp>

#include "net/error_category.hpp"

namespace evloom::net {

const std::error_category& net_category() noexcept {
    static constexpr ErrorRow<Error> rows[]{
        {Error::connect_timeout, "Timed out while connecting", std::errc::timed_out},
        {Error::read_timeout, "Timed out waiting for the peer to send", std::errc::timed_out},
        {Error::write_timeout, "Timed out waiting for the peer to read", std::errc::timed_out},
        {Error::close_timeout, "Timed out waiting for the peer to read the last data",
         std::errc::timed_out},
        {Error::output_overflow, "More output was queued than the stream's limit"},
        {Error::no_address, "No address to connect to"},
        {Error::file_truncated, "The file is shorter than the range to be sent"},
        {Error::end_of_data, "The peer has ended its data"},
        {Error::line_too_long, "A line is longer than the limit"},
        {Error::output_too_large, "The program wrote more output than the limit"},
        {Error::cannot_pass_descriptors, "Only a Unix socket without a layer can pass descriptors"},
        {Error::descriptors_lost, "There was no room for the descriptors that the peer sent"},
        {Error::too_many_descriptors, "The peer sent more descriptors than the program takes"},
    };
    static const ErrorCategory category{"evloom.net", rows};
    return category;
}

} // namespace evloom::net
