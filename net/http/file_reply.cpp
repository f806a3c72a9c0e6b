// Files as replies, with the conditions and ranges of RFC 9110, sections 13 and 14.

#include "net/http/date.hpp"
#include "net/http/file_opening.hpp"
#include "net/http/session.hpp"
#include "net/http/syntax.hpp"
#include "net/socket/system.hpp"

#include <evloom/net/http_exchange.hpp>

#include <unistd.h>

namespace evloom::net::http {
namespace {

using serving::ExchangeState;
using serving::FileCache;
using serving::FileQueue;
using serving::OpenFile;

/// Up to this size, copying a file to its head is cheaper than another write with sendfile.
constexpr std::size_t small_file = 16 * 1024;

void add_default(Headers& headers, std::string_view name, std::string_view value) {
    if (!headers.contains(name)) {
        headers.add(name, value);
    }
}

/// Whether the lists of these fields have the tag, or a star.
bool lists_tag(const std::vector<std::string_view>& lists, std::string_view tag, bool weakly) {
    const auto plain = [](std::string_view text) {
        return text.substr(text.starts_with("W/") ? 2 : 0);
    };
    for (std::string_view list : lists) {
        while (!list.empty()) {
            // A tag may hold commas, and the list empty members.
            std::size_t end = list.find_first_of(",\"");
            if (end != std::string_view::npos && list[end] == '"') {
                end = list.find(',', list.find('"', end + 1));
            }
            const std::string_view listed = wire::without_blanks(list.substr(0, end));
            if (listed == "*" || (weakly ? plain(listed) : listed) == plain(tag)) {
                return weakly || listed == "*" || plain(tag) == tag;
            }
            list.remove_prefix(std::min(end, list.size() - 1) + 1);
        }
    }
    return false;
}

/// Whether the file differs from what a request names by tags, or else by a date; nothing if it
/// names neither.
std::optional<bool> differs(const Exchange& exchange, std::string_view tags_name,
                            std::string_view date_name, bool weakly) {
    const Headers& reply = exchange.reply_headers();
    if (const auto tags = exchange.headers().get_all(tags_name); !tags.empty()) {
        return !lists_tag(tags, *reply.get("ETag"), weakly);
    }
    const std::optional<std::string_view> date = exchange.headers().get(date_name);
    const auto known = date ? wire::parse_date(*date) : std::nullopt;
    const auto modified = known ? wire::parse_date(*reply.get("Last-Modified")) : std::nullopt;
    return modified ? std::optional{*modified > *known} : std::nullopt;
}

bool wants_range(const Exchange& exchange) {
    const Headers& reply = exchange.reply_headers();
    const std::optional<std::string_view> condition = exchange.headers().get("If-Range");
    return exchange.method() == "GET" && reply.has_token("Accept-Ranges", "bytes") &&
           (!condition || condition == reply.get("Last-Modified") ||
            (condition == reply.get("ETag") && !condition->starts_with("W/")));
}

/// A number that does not fit lies beyond the end of any file.
std::optional<std::uint64_t> parse_position(std::string_view digits) noexcept {
    std::uint64_t number = 0;
    if (digits.empty() || !std::ranges::all_of(digits, wire::is_digit)) {
        return std::nullopt;
    }
    return parse_number(digits, number) ? number : UINT64_MAX;
}

struct ByteRange {
    std::uint64_t first;
    std::uint64_t last;
};

/// `size` must be above 0, and `first` may lie beyond it. Returns nothing if the field is malformed
/// or has several ranges, and so is to be ignored.
std::optional<ByteRange> parse_range(std::string_view field, std::uint64_t size) noexcept {
    if (!equal_ignoring_case(wire::without_blanks(wire::take_until(field, '=')), "bytes") ||
        field.find('-') == std::string_view::npos) {
        return std::nullopt;
    }
    const std::string_view from = wire::without_blanks(wire::take_until(field, '-'));
    const std::string_view to = wire::without_blanks(field);
    const std::optional<std::uint64_t> first = parse_position(from);
    const std::optional<std::uint64_t> last = first && to.empty() ? UINT64_MAX : parse_position(to);
    if (from.empty() && last) {
        return ByteRange{size - std::min(*last, size), size - 1};
    }
    if (first && last && *first <= *last) {
        return ByteRange{*first, std::min(*last, size - 1)};
    }
    return std::nullopt;
}

bool may_select(const Field& field) noexcept {
    return equal_ignoring_case(field.name.substr(0, 3), "If-") ||
           equal_ignoring_case(field.name, "Range");
}

/// Narrows `content` to what the request asks for, and returns the status.
int select_content(const Exchange& exchange, Buffer::FileRange& content) {
    if (std::ranges::none_of(exchange.headers(), may_select)) {
        return 200;
    }
    if (differs(exchange, "If-Match", "If-Unmodified-Since", false).value_or(false)) {
        return 412;
    }
    if (!differs(exchange, "If-None-Match", "If-Modified-Since", true).value_or(true)) {
        return 304;
    }
    const std::optional<ByteRange> range =
        content.length > 0 && wants_range(exchange)
            ? parse_range(exchange.headers().get("Range").value_or(""), content.length)
            : std::nullopt;
    if (!range) {
        return 200;
    }
    const bool satisfiable = range->first < content.length;
    const std::string span =
        satisfiable ? std::to_string(range->first) + '-' + std::to_string(range->last) : "*";
    exchange.reply_headers().set("Content-Range",
                                 "bytes " + span + '/' + std::to_string(content.length));
    if (!satisfiable) {
        return 416;
    }
    content.offset += range->first;
    content.length = range->last - range->first + 1;
    return 206;
}

/// The part of a small file that was last read, for further replies with the same part.
class SmallContent {
public:
    /// Returns nothing if the file has shrunk or cannot be read.
    std::optional<std::string_view> read(const Buffer::FileRange& part) noexcept {
        if (part.fd != known_.fd || part.offset != known_.offset || part.length != known_.length) {
            forget();
            const auto offset = static_cast<off_t>(part.offset);
            if (std::cmp_not_equal(::pread(part.fd, bytes_.data(), part.length, offset),
                                   part.length)) {
                return std::nullopt;
            }
            known_ = part;
        }
        return std::string_view{bytes_.data(), part.length};
    }
    void forget() noexcept { known_.fd = -1; }

private:
    Buffer::FileRange known_{-1, 0, 0};
    std::array<char, small_file> bytes_;
};

void send_content(const Exchange& exchange, int status, const std::shared_ptr<const OpenFile>& file,
                  Buffer::FileRange content, SmallContent& small) {
    if (content.length <= small_file && exchange.method() != "HEAD") {
        // If this fails, the stream fails in the same way, and cuts the reply.
        if (const std::optional<std::string_view> bytes = small.read(content)) {
            exchange.reply(status, *bytes);
            return;
        }
    }
    Buffer body;
    body.append_file(content, [kept_open = file] {});
    exchange.reply(status, body);
}

void reply_with(const Exchange& exchange, int status, const std::shared_ptr<const OpenFile>& file,
                SmallContent& small) {
    Headers& fields = exchange.reply_headers();
    Buffer::FileRange content{file->descriptor.get(), file->offset, file->size};
    if (!file->type.empty()) {
        add_default(fields, "Content-Type", file->type);
    }
    if (status == 200 && (exchange.method() == "GET" || exchange.method() == "HEAD")) {
        add_default(fields, "ETag", file->tag);
        add_default(fields, "Last-Modified", file->modified);
        add_default(fields, "Accept-Ranges", "bytes");
        status = select_content(exchange, content);
        // With these fields a cache would keep one client's refusal, and give it to all.
        if (status >= 400) {
            fields.remove("Cache-Control");
            fields.remove("Expires");
        }
        if (status >= 300) {
            fields.remove("Content-Type");
            fields.remove("Content-Encoding");
            exchange.reply(status);
            return;
        }
    }
    send_content(exchange, status, file, content, small);
}

void reply_with(const Exchange& exchange, int status, const std::shared_ptr<const OpenFile>& file) {
    SmallContent small;
    reply_with(exchange, status, file, small);
}

void refuse_file(const Exchange& exchange, bool forbidden) {
    // These were meant for the file. The others stay, such as those that middleware adds for CORS.
    for (const char* name : {"Accept-Ranges", "Cache-Control", "Content-Disposition",
                             "Content-Encoding", "Content-Language", "Content-Location",
                             "Content-Range", "ETag", "Expires", "Last-Modified"}) {
        exchange.reply_headers().remove(name);
    }
    exchange.reply_headers().set("Content-Type", "text/plain; charset=utf-8");
    forbidden ? exchange.reply(403, "403 Forbidden\nThe file may not be read.\n")
              : exchange.reply(404, "404 Not Found\nThere is no such file.\n");
}

/// The part of `path` from `name_start` on must stay inside the folder before it. `session` is null
/// if the client is gone. Returns false, without a reply, if no descriptor is free.
bool try_reply(const Exchange& exchange, serving::Session* session, const std::string& path,
               std::size_t name_start) {
    if (const auto cached =
            session != nullptr ? session->server().files.find(path, name_start) : nullptr) {
        reply_with(exchange, 200, cached);
        return true;
    }
    Descriptor descriptor;
    struct stat status {};
    int error = 0;
    do {
        descriptor = name_start == FileCache::anywhere
                         ? serving::open_regular(path, status)
                         : serving::open_inside(path.substr(0, name_start - 1),
                                                std::string_view{path}.substr(name_start), status);
        error = errno;
    } while (!descriptor && serving::lacks_descriptors(system_error(error)) && session != nullptr &&
             session->server().free_descriptor());
    if (descriptor) {
        const auto file =
            std::make_shared<OpenFile>(std::move(descriptor), status, 0, Buffer::npos);
        file->type = content_type_for(path);
        if (session != nullptr) {
            session->server().files.offer(path, file);
        }
        reply_with(exchange, 200, file);
        return true;
    }
    if (serving::lacks_descriptors(system_error(error))) {
        return false;
    }
    const bool forbidden = error == EACCES || error == EPERM;
    constexpr std::array missing{ENOENT, ENOTDIR, ENAMETOOLONG, ELOOP, ENXIO};
    if (!forbidden && std::ranges::count(missing, error) == 0) {
        throw std::system_error{system_error(error), "evloom: cannot open " + path};
    }
    refuse_file(exchange, forbidden);
    return true;
}

void reply_or_wait(const Exchange& exchange, ExchangeState& state, const std::string& path,
                   std::size_t name_start) {
    serving::Session* const session = state.live();
    const bool first_in_line = session == nullptr || !session->server().has_waiting_replies();
    if (first_in_line && try_reply(exchange, session, path, name_start)) {
        return;
    }
    if (session == nullptr || state.now.stage != ExchangeState::Stage::unanswered) {
        // This sends nothing. It ignores a client that is gone, and throws for a second reply.
        exchange.reply(503);
        return;
    }
    // The fields are copied, since an exception in the handler clears those of the exchange.
    session->server().wait_for_descriptor(
        exchange, [exchange, &state, path, name_start, fields = state.reply_headers] {
            if (state.live() == nullptr) {
                return true;
            }
            state.now.stage = ExchangeState::Stage::unanswered;
            state.reply_headers = fields;
            if (try_reply(exchange, state.live(), path, name_start)) {
                return true;
            }
            state.now.stage = ExchangeState::Stage::awaiting_file;
            return false;
        });
    state.now.stage = ExchangeState::Stage::awaiting_file;
    state.changed();
}

void require_folder(const std::string& folder) {
    if (folder.empty()) {
        throw std::invalid_argument{"evloom: the folder to serve is empty"};
    }
}

/// Returns nothing, and replies with 404, if the name is hidden or leads upwards.
std::optional<FileQueue::Request> request_for(const Exchange& exchange, ExchangeState& state,
                                              const std::string& folder, std::string_view name,
                                              const FolderOptions& options) {
    for (std::string_view rest = name; !rest.empty();) {
        if (const std::string_view part = wire::take_until(rest, '/');
            part.starts_with('.') && part != ".well-known") {
            refuse_file(exchange, false);
            return std::nullopt;
        }
    }
    std::string path;
    path.reserve(folder.size() + 1 + name.size());
    path.append(folder).append(1, '/').append(name);
    return FileQueue::Request{exchange, &state, std::move(path),
                              options.follow_outside_links ? FileCache::anywhere
                                                           : folder.size() + 1};
}

} // namespace

// Each check and each read comes after all these requests have arrived, so none gets a stale file.
void FileQueue::reply_to_all(serving::ServerState& server) {
    const auto key = [](const Request& request) {
        return std::tie(request.path, request.name_start);
    };
    std::ranges::sort(requests_, {}, key);
    std::shared_ptr<const OpenFile> file;
    SmallContent small;
    for (Request checked; !requests_.empty();) {
        Request request = std::move(requests_.back());
        requests_.pop_back();
        const Exchange exchange = std::move(request.exchange);
        try {
            if (!file || key(request) != key(checked)) {
                checked = std::move(request);
                file = server.files.find(checked.path, checked.name_start);
                small.forget();
            }
            file ? reply_with(exchange, 200, file, small)
                 : reply_or_wait(exchange, *checked.state, checked.path, checked.name_start);
        } catch (...) {
            // on_error may do anything, so the other requests begin afresh.
            deferred_.schedule();
            server.report(exchange, std::current_exception());
            return;
        }
    }
}

void Routes::files(std::string_view prefix, std::string folder, const FolderOptions& options) {
    require_folder(folder);
    std::string pattern{trimmed(prefix)};
    pattern += pattern.ends_with('/') ? "{file...}" : "/{file...}";
    get(pattern, [folder = std::move(folder), options](const Exchange& exchange) {
        ExchangeState& state = *exchange.state_;
        auto request = request_for(exchange, state, folder, exchange.parameter("file"), options);
        if (!request) {
            return;
        }
        request->path += request->path.ends_with('/') ? "index.html" : "";
        // Waiting would make a write for each reply of a pipeline.
        if (state.session->is_in_pipeline()) {
            reply_or_wait(exchange, state, request->path, request->name_start);
        } else {
            state.session->server().file_queue.add(std::move(*request));
        }
    });
}

void Exchange::reply_file(const std::string& path) const {
    reply_or_wait(*this, *state_, path, FileCache::anywhere);
}

void Exchange::reply_file(const std::string& folder, std::string_view name,
                          const FolderOptions& options) const {
    require_folder(folder);
    if (const auto request = request_for(*this, *state_, folder, name, options)) {
        reply_or_wait(*this, *state_, request->path, request->name_start);
    }
}

void Exchange::reply_file(int status, Descriptor file, std::uint64_t offset,
                          std::size_t length) const {
    struct stat found {};
    if (::fstat(file.get(), &found) != 0) {
        throw std::system_error{system_error(errno), "evloom: cannot reply with a file"};
    }
    reply_with(*this, status, std::make_shared<OpenFile>(std::move(file), found, offset, length));
}

} // namespace evloom::net::http
