#pragma once

// A datagram of DTLS at a time. It passes through `bio`, or if that is null the connected socket.

#include <evloom/net/transport.hpp>

#include <openssl/bio.h>

namespace evloom::libevent {

net::Outcome receive_datagram(int fd, BIO* bio, net::Buffer& into);
net::Outcome send_datagram(int fd, BIO* bio, net::Buffer& from, std::size_t size);

} // namespace evloom::libevent
