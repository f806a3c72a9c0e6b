#include "net/dns/exchange.hpp"

#include "net/dns/names.hpp"
#include "net/system.hpp"

#include <ares.h>

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/random.h>
#endif

namespace evloom::net::dns {
namespace {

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
        const Request& request = *self(data).request_;
        Descriptor socket = open_socket(request.server, type);
        if (socket && socket.get() <= STDERR_FILENO) {
            // A later printf of the program's would go to the server.
            socket = Descriptor{::fcntl(socket.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1)};
        }
        const Address source = request.source.with_port(0);
        if (!socket || (source.family() == request.server.family() &&
                        ::bind(socket.get(), source.data(), source.size()) != 0)) {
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

    /// Only the newest socket matters: once there is a TCP one, UDP is over.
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
    stop();
    request_ = std::make_unique<Request>(std::move(request));
    process_ = ::getpid();
    deadline_.start(request_->timeout);
    // Without /dev/urandom, as in a chroot, c-ares 1.18 would draw the identifier from rand().
    if (std::uint16_t identifier = 0; ::getentropy(&identifier, sizeof identifier) != 0) {
        reply_ = Reply{system_error(errno)};
    } else if (const int status = send_question(identifier); status != ARES_SUCCESS) {
        reply_ = Reply{error_of(status, 0)};
    }
    if (reply_) {
        deadline_.start_at({});
    }
}

int Exchange::send_question(std::uint16_t identifier) {
    if (const int status = open_channel(); status != ARES_SUCCESS) {
        return status;
    }
    constexpr int recursion_desired = 1;
    unsigned char* message = nullptr;
    int size = 0;
    const int status =
        ares_create_query(request_->name.c_str(), internet_class, static_cast<int>(request_->type),
                          identifier, recursion_desired, &message, &size, largest_datagram);
    if (status == ARES_SUCCESS) {
        ares_send(channel_, message, size, Hooks::answered, this);
        ares_free_string(message);
    }
    return status;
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
    options.flags = ARES_FLAG_EDNS | ARES_FLAG_NOCHECKRESP | ARES_FLAG_NOSEARCH |
                    ARES_FLAG_NOALIASES | (request_->tcp_only ? ARES_FLAG_USEVC : 0);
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
    if (channel_ != nullptr) {
        ares_destroy(std::exchange(channel_, nullptr));
    }
    deadline_.stop();
    reply_.reset();
    socket_error_ = 0;
}

bool Exchange::restart_if_forked() {
    if (channel_ == nullptr || process_ == ::getpid()) {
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
    if (restart_if_forked()) {
        return;
    }
    if (has(ready, Events::error)) {
        reply_ = Reply{socket_.error()};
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
    stop();
    client_.exchange_ended(std::move(reply));
}

} // namespace evloom::net::dns
