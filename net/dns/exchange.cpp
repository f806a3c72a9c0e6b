#include "net/dns/exchange.hpp"

#include "core/ascii.hpp"
#include "net/dns/names.hpp"
#include "net/system.hpp"

#include <ares.h>

#include <array>

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/random.h>
#endif

namespace evloom::net::dns {
namespace {

#ifdef __linux__
/// Whether a UDP socket gives up its port when it is disconnected. It then gets a new random one
/// at a quarter of the cost of a new socket.
constexpr bool sockets_change_ports = true;
#else
constexpr bool sockets_change_ports = false;
#endif

constexpr std::size_t header_length = 12;
constexpr int internet_class = 1;
/// The largest UDP answer that crosses common paths without being fragmented.
constexpr int largest_datagram = 1232;
/// c-ares would time out by its own clock, and not the loop's.
constexpr int day_in_milliseconds = 24 * 60 * 60 * 1000;

std::error_code error_of(int status, int socket_error) {
    if (socket_error != 0 && socket_error != EAFNOSUPPORT) {
        return system_error(socket_error);
    }
    switch (status) {
    case ARES_ENOMEM:
        return system_error(ENOMEM);
    case ARES_ENOTFOUND: // .onion, which RFC 7686 keeps out of the DNS
        return DnsError::not_found;
    case ARES_EBADNAME:
        return DnsError::bad_name;
    case ARES_EBADRESP:
        return DnsError::bad_reply;
    case ARES_ETIMEOUT:
        return DnsError::timeout;
    default:
        return DnsError::unreachable;
    }
}

/// Good enough for a question or a bare error, where that is the only additional record.
bool has_edns(std::string_view message) noexcept {
    return message[header_length - 1] != 0;
}

bool is_loopback(const Address& address) noexcept {
    const std::string_view bytes = bytes_of(address);
    return bytes.size() == 4 ? bytes[0] == 127
                             : bytes == std::string_view{"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1", 16};
}

int set_server(ares_channel channel, const Address& server) {
    ares_addr_port_node node{};
    const std::string_view bytes = bytes_of(server);
    node.family = server.data()->sa_family;
    bytes.copy(reinterpret_cast<char*>(&node.addr), bytes.size());
    node.udp_port = node.tcp_port = server.port();
    return ares_set_servers_ports(channel, &node);
}

} // namespace

// The sockets are ours because c-ares 1.18 raises SIGPIPE on TCP, sets close-on-exec late, and
// forgets the zone of a link-local server.
struct Exchange::Hooks {
    static Exchange& self(void* data) noexcept { return *static_cast<Exchange*>(data); }

    static int open(int, int type, int, void* data) noexcept {
        Descriptor socket = self(data).new_socket(type);
        if (!socket) {
            self(data).socket_error_ = errno;
            return -1;
        }
        return socket.release();
    }

    static int close(int fd, void*) noexcept { return ::close(fd); }

    static int connect(int fd, const sockaddr*, ares_socklen_t, void* data) noexcept {
        const Address& server = self(data).server();
        return ::connect(fd, server.data(), server.size());
    }

    static ares_ssize_t receive(int fd, void* buffer, std::size_t size, int flags, sockaddr* from,
                                ares_socklen_t* from_size, void*) noexcept {
        return ::recvfrom(fd, buffer, size, flags, from, from_size);
    }

    static ares_ssize_t send(int fd, const iovec* pieces, int count, void*) noexcept {
        msghdr message{};
        message.msg_iov = const_cast<iovec*>(pieces);
        message.msg_iovlen = static_cast<decltype(message.msg_iovlen)>(count);
        return ::sendmsg(fd, &message, MSG_NOSIGNAL);
    }

    static void socket_state(void* data, int fd, int readable, int writable) noexcept {
        Exchange& exchange = self(data);
        const Events events =
            (readable ? Events::read : Events::none) | (writable ? Events::write : Events::none);
        const bool same = exchange.socket_.active() && exchange.socket_.fd() == fd;
        try {
            if (events != Events::none) {
                exchange.socket_.start(fd, events);
                if (!same) {
                    exchange.deadline_.start(exchange.request_->timeout);
                }
            } else if (same) {
                exchange.socket_.stop();
            }
        } catch (...) {
            exchange.reply_ = Reply{system_error(ENOMEM)};
        }
    }

    static void answered(void* data, int status, int, unsigned char* message, int size) noexcept {
        Exchange& exchange = self(data);
        const Request& request = *exchange.request_;
        try {
            exchange.reply_ = message != nullptr
                                  ? parse_reply({message, static_cast<std::size_t>(size)},
                                                request.name, request.type)
                                  : Reply{error_of(status, exchange.socket_error_)};
            // The server has spoken, if only to say that its answer does not fit.
            if (exchange.reply_->error == DnsError::unreachable && !request.tcp_only) {
                exchange.reply_->error = DnsError::bad_reply;
            }
        } catch (...) {
            exchange.reply_ = Reply{system_error(ENOMEM)};
        }
    }

    static constexpr ares_socket_functions sockets{open, close, connect, receive, send};
};

Exchange::Exchange(Loop& loop, Client& client)
    : client_{client}, socket_{loop, [this](Events ready) { socket_ready(ready); }},
      deadline_{loop, [this] {
                    if (!restart_if_forked()) {
                        end();
                    }
                }} {}

void Exchange::start(Request request) {
    const pid_t process = ::getpid();
    if (datagrams_ && process == process_ && !request.tcp_only &&
        request.server.family() == request_->server.family() &&
        request.source == request_->source) {
        rest();
    } else {
        stop();
    }
    if (request_) {
        *request_ = std::move(request);
    } else {
        request_ = std::make_unique<Request>(std::move(request));
    }
    process_ = process;
    resting_ = false;
    deadline_.start(request_->timeout);
    if (const std::error_code error = begin()) {
        reply_ = Reply{error};
    }
    if (reply_) {
        deadline_.start_at({});
    }
}

std::error_code Exchange::begin() {
    if (const std::error_code error = compose(largest_datagram)) {
        return error;
    }
    if (request_->tcp_only) {
        return send_over_tcp();
    }
    const sockaddr nowhere{};
    if (!datagrams_ || ::connect(datagrams_.get(), &nowhere, sizeof nowhere) != 0) {
        socket_.stop();
        datagrams_ = new_socket(SOCK_DGRAM);
        if (!datagrams_) {
            return error_of(ARES_ECONNREFUSED, errno);
        }
        socket_.start(datagrams_.get(), Events::read);
    }
    if (::connect(datagrams_.get(), server().data(), server().size()) != 0) {
        return DnsError::unreachable;
    }
    return send_datagram();
}

Descriptor Exchange::new_socket(int type) const noexcept {
    Descriptor socket = open_socket(server(), type);
    if (socket && socket.get() <= STDERR_FILENO) {
        // A later printf of the program's would go to the server.
        socket = Descriptor{::fcntl(socket.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1)};
    }
    const Address source = request_->source.with_port(0);
    if (socket && source.family() == server().family() &&
        (is_loopback(source) || !is_loopback(server())) &&
        ::bind(socket.get(), source.data(), source.size()) != 0) {
        const int error = errno;
        socket = {};
        errno = error;
    }
    return socket;
}

/// With a size of 0, the question has no EDNS record.
std::error_code Exchange::compose(int datagram_size) {
    // Without /dev/urandom, as in a chroot, c-ares 1.18 would draw the identifier from rand().
    std::uint16_t identifier = 0;
    if (::getentropy(&identifier, sizeof identifier) != 0) {
        return system_error(errno);
    }
    constexpr int recursion_desired = 1;
    unsigned char* message = nullptr;
    int size = 0;
    const int status =
        ares_create_query(request_->name.c_str(), internet_class, static_cast<int>(request_->type),
                          identifier, recursion_desired, &message, &size, datagram_size);
    const std::unique_ptr<unsigned char, decltype(&ares_free_string)> owner{message,
                                                                            &ares_free_string};
    if (status != ARES_SUCCESS) {
        return error_of(status, 0);
    }
    query_.assign(reinterpret_cast<const char*>(message), static_cast<std::size_t>(size));
    return {};
}

std::error_code Exchange::send_datagram() {
    const ssize_t sent = ::send(datagrams_.get(), query_.data(), query_.size(), MSG_NOSIGNAL);
    return sent < 0 ? DnsError::unreachable : std::error_code{};
}

/// RFC 6891: a server that does not know EDNS reports a format error, and has no EDNS record. It
/// need not repeat a question that it could not read.
bool Exchange::is_edns_refused_by(std::string_view message) const noexcept {
    constexpr int response = 0x80;
    constexpr int format_error = 1;
    return has_edns(query_) && message.size() >= header_length &&
           message.starts_with(std::string_view{query_}.substr(0, 2)) &&
           (message[2] & response) != 0 && (message[3] & 0x0f) == format_error &&
           (message.size() == header_length || (is_answered_by(message) && !has_edns(message)));
}

/// It must repeat the identifier and the one question.
bool Exchange::is_answered_by(std::string_view message) const noexcept {
    const std::string_view query = query_;
    const std::size_t end = query.find('\0', header_length) + 5;
    return message.size() >= end && message.substr(0, 2) == query.substr(0, 2) &&
           message.substr(4, 2) == query.substr(4, 2) &&
           std::equal(query.begin() + header_length, query.begin() + end,
                      message.begin() + header_length,
                      [](char a, char b) { return a == b || lower_case(a) == lower_case(b); });
}

void Exchange::receive_datagram() {
    std::array<unsigned char, largest_datagram + 1> bytes;
    const ssize_t count = ::recv(datagrams_.get(), bytes.data(), bytes.size(), 0);
    if (count < 0) {
        if (errno != EAGAIN && errno != EINTR) {
            reply_ = Reply{DnsError::unreachable};
        }
        return;
    }
    const auto size = static_cast<std::size_t>(count);
    const std::string_view message{reinterpret_cast<const char*>(bytes.data()), size};
    constexpr unsigned truncated = 0x02;
    std::error_code error;
    if (is_edns_refused_by(message)) {
        error = compose(0);
        error = error ? error : send_datagram();
    } else if (!is_answered_by(message)) {
        return;
    } else if ((bytes[2] & truncated) != 0 || size == bytes.size()) {
        error = send_over_tcp();
    } else {
        reply_ = parse_reply({bytes.data(), size}, request_->name, request_->type);
    }
    if (error) {
        reply_ = Reply{error};
    }
}

std::error_code Exchange::send_over_tcp() {
    socket_.stop();
    datagrams_ = {};
    if (const int status = open_channel(); status != ARES_SUCCESS) {
        return error_of(status, 0);
    }
    ares_send(channel_, reinterpret_cast<const unsigned char*>(query_.data()),
              static_cast<int>(query_.size()), Hooks::answered, this);
    return {};
}

// With everything given, c-ares reads none of the system's files. NOCHECKRESP passes on SERVFAIL
// and REFUSED, which would otherwise look like a server that is down.
int Exchange::open_channel() {
    static const int library = ares_library_init(ARES_LIB_INIT_ALL);
    if (library != ARES_SUCCESS) {
        return library;
    }
    char lookups[] = "b";
    char no_file[] = "/dev/null";
    ares_options options{};
    options.flags = ARES_FLAG_USEVC | ARES_FLAG_NOCHECKRESP | ARES_FLAG_NOSEARCH |
                    ARES_FLAG_NOALIASES | (has_edns(query_) ? ARES_FLAG_EDNS : 0);
    options.timeout = day_in_milliseconds;
    options.tries = 1;
    options.lookups = lookups;
    options.resolvconf_path = no_file;
    options.ednspsz = largest_datagram;
    options.sock_state_cb = Hooks::socket_state;
    options.sock_state_cb_data = this;
    const int status = ares_init_options(
        &channel_, &options,
        ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_NDOTS | ARES_OPT_SERVERS |
            ARES_OPT_DOMAINS | ARES_OPT_LOOKUPS | ARES_OPT_SORTLIST | ARES_OPT_NOROTATE |
            ARES_OPT_RESOLVCONF | ARES_OPT_EDNSPSZ | ARES_OPT_SOCK_STATE_CB);
    if (status != ARES_SUCCESS) {
        return status;
    }
    ares_set_socket_functions(channel_, &Hooks::sockets, this);
    return set_server(channel_, request_->server);
}

void Exchange::stop() noexcept {
    socket_.stop();
    rest();
    datagrams_ = {};
}

void Exchange::rest() noexcept {
    resting_ = true;
    if (channel_ != nullptr) {
        ares_destroy(std::exchange(channel_, nullptr));
    }
    deadline_.stop();
    reply_.reset();
    socket_error_ = 0;
}

bool Exchange::restart_if_forked() {
    if (resting_ || process_ == ::getpid()) {
        return false;
    }
    try {
        start(*request_);
    } catch (const std::bad_alloc&) {
        reply_ = Reply{system_error(ENOMEM)};
        end();
    }
    return true;
}

void Exchange::socket_ready(Events ready) {
    if (resting_) {
        stop();
        return;
    }
    if (restart_if_forked()) {
        return;
    }
    if (has(ready, Events::error)) {
        reply_ = Reply{socket_.error()};
    } else if (datagrams_) {
        try {
            receive_datagram();
        } catch (const std::bad_alloc&) {
            reply_ = Reply{system_error(ENOMEM)};
        }
    } else {
        const int fd = socket_.fd();
        ares_process_fd(channel_, has(ready, Events::read) ? fd : ARES_SOCKET_BAD,
                        has(ready, Events::write) ? fd : ARES_SOCKET_BAD);
    }
    if (reply_) {
        end();
    }
}

void Exchange::end() {
    Reply reply = std::move(reply_).value_or(Reply{DnsError::timeout});
    if (sockets_change_ports && datagrams_ && is_final(reply.error)) {
        rest();
    } else {
        stop();
    }
    client_.exchange_ended(std::move(reply));
}

} // namespace evloom::net::dns
