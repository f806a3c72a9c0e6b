#include "net/dns/reply.hpp"

#include "net/dns/names.hpp"
#include "net/dns/wire.hpp"
#include <evloom/detail/ascii.hpp>

#include <algorithm>

namespace evloom::net::dns {
namespace {

using Records = std::vector<ReceivedRecord>;

bool has_type(const ReceivedRecord& record, RecordType type) noexcept {
    return record.fields.type == static_cast<std::uint16_t>(type) &&
           record.fields.record_class == internet_class;
}

bool belongs_to(const ReceivedRecord& record, const Labels& name) noexcept {
    return equal_ignoring_case(record.owner.bytes(), name.bytes());
}

/// RFC 2181 counts a TTL with the top bit set as zero.
std::chrono::seconds as_ttl(std::uint32_t value) noexcept {
    return std::chrono::seconds{std::max(static_cast<std::int32_t>(value), 0)};
}

Record decode(RecordType type, MessageReader& data) {
    switch (type) {
    case RecordType::a:
        return address_from(data.bytes(4));
    case RecordType::aaaa:
        return address_from(data.bytes(16));
    case RecordType::srv: {
        SrvRecord service;
        service.priority = data.number<std::uint16_t>();
        service.weight = data.number<std::uint16_t>();
        service.port = data.number<std::uint16_t>();
        service.target = data.name().text();
        return service;
    }
    case RecordType::txt: {
        TxtRecord text;
        while (!data.empty()) {
            text.strings.emplace_back(data.bytes(data.number<std::uint8_t>()));
        }
        return text;
    }
    default:
        return data.name().text();
    }
}

/// Notes the end of the chain of aliases in the reply, and moves `owner` to the last name of the
/// chain that has records of the type. Returns false if the chain has no end.
bool follow_aliases(const Records& records, RecordType type, Labels& owner, Reply& reply) {
    // Each step searches all records, so the limit bounds the time that one reply can take.
    constexpr int longest_chain = 128;
    Labels name = owner;
    const auto find = [&](RecordType wanted) {
        return std::find_if(records.begin(), records.end(), [&](const auto& each) {
            return has_type(each, wanted) && belongs_to(each, name);
        });
    };
    for (int step = 0; step <= longest_chain; ++step) {
        const auto alias = find(RecordType::cname);
        if (alias == records.end()) {
            return true;
        }
        name = MessageReader{alias->data}.name();
        reply.name = name.text();
        reply.ttl = std::min(reply.ttl, as_ttl(alias->fields.ttl));
        if (find(type) != records.end()) {
            owner = name;
        }
    }
    return false;
}

DnsError error_of(unsigned code) {
    using enum DnsError;
    // The response codes from 1 on.
    constexpr std::array errors{format_error, server_failure, not_found, not_implemented, refused};
    return code <= errors.size() ? errors.at(code - 1) : server_failure;
}

bool is_usable(const Record& record) {
    if (const auto* host = std::get_if<std::string>(&record)) {
        // Whoever owns an address chooses its names, and programs put them in logs and commands.
        const std::optional<Name> name = parse_name(*host, NameKind::host);
        return name && name->text.size() == host->size();
    }
    // The root as a target says that the service is not offered.
    const auto* service = std::get_if<SrvRecord>(&record);
    return service == nullptr || !service->target.empty();
}

/// Adds what a record holds to the reply. Returns false if its data has the wrong size.
bool add_record(Reply& reply, ReceivedRecord& received, RecordType type) {
    // libevent's server puts several addresses into one record.
    const bool is_address = type == RecordType::a || type == RecordType::aaaa;
    const std::size_t address_size = type == RecordType::a ? 4 : 16;
    MessageReader& data = received.data;
    if (is_address && (data.empty() || data.size() % address_size != 0)) {
        return false;
    }
    do {
        Record record = decode(type, data);
        if (!is_address && !data.empty()) {
            return false;
        }
        if (is_usable(record)) {
            reply.records.push_back(std::move(record));
            reply.ttl = std::min(reply.ttl, as_ttl(received.fields.ttl));
        }
    } while (!data.empty());
    return true;
}

/// How long it holds that there is no such name or record (RFC 2308). `body` starts after the
/// header. A flaw in the message only makes the result zero.
std::chrono::seconds negative_ttl(MessageReader body, const Header& header) {
    try {
        for (unsigned left = header.count(Section::question); left > 0; --left) {
            body.name();
            body.bytes(4);
        }
        for (unsigned left = header.count(Section::answer) + header.count(Section::authority);
             left > 0; --left) {
            if (ReceivedRecord record = body.record(); has_type(record, RecordType::soa)) {
                record.data.name();
                record.data.name();
                record.data.bytes(16);
                return std::min(as_ttl(record.fields.ttl),
                                as_ttl(record.data.number<std::uint32_t>()));
            }
        }
    } catch (const Malformed&) {
    }
    return {};
}

Reply read_answers(MessageReader body, const Header& header, std::string_view name, RecordType type,
                   bool any_owner) {
    Labels owner = body.name();
    body.bytes(4);
    Records records;
    for (unsigned left = header.count(Section::answer); left > 0; --left) {
        records.push_back(body.record());
    }
    Reply reply{.name = std::string{name}, .ttl = std::chrono::seconds::max()};
    bool well_formed = follow_aliases(records, type, owner, reply);

    std::erase_if(records, [&](const auto& each) { return !has_type(each, type); });
    const auto is_foreign = [&](const auto& each) { return !belongs_to(each, owner); };
    if (!any_owner || !std::all_of(records.begin(), records.end(), is_foreign)) {
        std::erase_if(records, is_foreign);
    }
    for (ReceivedRecord& record : records) {
        well_formed = add_record(reply, record, type) && well_formed;
    }
    if (reply.records.empty()) {
        return well_formed ? Reply{.error = DnsError::no_data, .ttl = reply.ttl}
                           : Reply{DnsError::bad_reply};
    }
    return reply;
}

} // namespace

Reply reply_with(const std::vector<Address>& addresses, std::string name, Address::Family family) {
    using enum Address::Family;
    Reply reply{.name = std::move(name)};
    for (const Address::Family each : {ipv4, ipv6}) {
        for (const Address& address : addresses) {
            if (address.family() == each && (family == none || family == each)) {
                reply.records.emplace_back(address);
            }
        }
    }
    return reply;
}

Reply parse_reply(std::string_view message, std::string_view name, RecordType type,
                  bool any_owner) try {
    MessageReader reader{message};
    const Header header = reader.header();
    if (!header.has(Header::response) || header.has(Header::opcode)) {
        throw Malformed{};
    }
    Reply reply{.ttl = std::chrono::seconds::max()};
    if (header.has(Header::response_code)) {
        reply.error = error_of(header.flags & Header::response_code);
    } else if (header.count(Section::question) == 1) {
        reply = read_answers(reader, header, name, type, any_owner);
    } else {
        throw Malformed{};
    }
    if (reply.error == DnsError::no_data && header.has(Header::truncated)) {
        throw Malformed{};
    }
    if (reply.error) {
        reply.ttl = is_final(reply.error) ? std::min(reply.ttl, negative_ttl(reader, header))
                                          : std::chrono::seconds{};
    }
    return reply;
} catch (const Malformed&) {
    return {DnsError::bad_reply};
}

bool is_referral(std::string_view message, const Reply& reply) {
    if (reply.error != DnsError::no_data) {
        return false;
    }
    const Header header = Header::of(message);
    return header.count(Section::answer) == 0 &&
           !header.has(Header::authoritative | Header::recursion_available);
}

} // namespace evloom::net::dns
