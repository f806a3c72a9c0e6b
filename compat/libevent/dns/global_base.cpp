// The calls of dns_compat.h, which share one evdns_base on the base of event_init().

#include "compat/libevent/dns/base.hpp"

#include <atomic>

namespace {

std::atomic<evdns_base*> global_dns;

evdns_base* global_dns_or_new() {
    if (global_dns == nullptr) {
        global_dns = evdns_base_new(nullptr, 0);
    }
    return global_dns;
}

int status_of_request(const evdns_request* request) noexcept {
    return request != nullptr ? 0 : -1;
}

} // namespace

int evdns_init() {
    // An earlier one may have requests, and the program may have its address.
    if (evdns_base* earlier =
            global_dns.exchange(evdns_base_new(nullptr, EVDNS_BASE_INITIALIZE_NAMESERVERS))) {
        earlier->free_with_events();
    }
    return global_dns != nullptr ? 0 : -1;
}

evdns_base* evdns_get_global_base() {
    return global_dns;
}

void evdns_base_free(evdns_base* base, int fail_requests) {
    if (base != nullptr) {
        evdns_base* expected = base;
        global_dns.compare_exchange_strong(expected, nullptr);
        base->free(fail_requests != 0);
    }
}

void evdns_shutdown(int fail_requests) {
    evdns_base_free(global_dns, fail_requests);
    evdns_set_log_fn(nullptr);
}

int evdns_nameserver_add(unsigned long address) {
    return evdns_base_nameserver_add(global_dns_or_new(), address);
}

int evdns_nameserver_ip_add(const char* ip_as_string) {
    return evdns_base_nameserver_ip_add(global_dns_or_new(), ip_as_string);
}

int evdns_count_nameservers() {
    return evdns_base_count_nameservers(global_dns);
}

int evdns_clear_nameservers_and_suspend() {
    return evdns_base_clear_nameservers_and_suspend(global_dns);
}

int evdns_resume() {
    return evdns_base_resume(global_dns);
}

int evdns_resolve_ipv4(const char* name, int flags, evdns_callback_type callback, void* ptr) {
    return status_of_request(evdns_base_resolve_ipv4(global_dns, name, flags, callback, ptr));
}

int evdns_resolve_ipv6(const char* name, int flags, evdns_callback_type callback, void* ptr) {
    return status_of_request(evdns_base_resolve_ipv6(global_dns, name, flags, callback, ptr));
}

int evdns_resolve_reverse(const in_addr* in, int flags, evdns_callback_type callback, void* ptr) {
    return status_of_request(evdns_base_resolve_reverse(global_dns, in, flags, callback, ptr));
}

int evdns_resolve_reverse_ipv6(const in6_addr* in, int flags, evdns_callback_type callback,
                               void* ptr) {
    return status_of_request(evdns_base_resolve_reverse_ipv6(global_dns, in, flags, callback, ptr));
}

int evdns_set_option(const char* option, const char* val, int) {
    return evdns_base_set_option(global_dns_or_new(), option, val);
}

int evdns_resolv_conf_parse(int flags, const char* const filename) {
    return evdns_base_resolv_conf_parse(global_dns_or_new(), flags, filename);
}

void evdns_search_clear() {
    evdns_base_search_clear(global_dns);
}

void evdns_search_add(const char* domain) {
    evdns_base_search_add(global_dns_or_new(), domain);
}

void evdns_search_ndots_set(const int ndots) {
    evdns_base_search_ndots_set(global_dns_or_new(), ndots);
}

evdns_server_port* evdns_add_server_port(evutil_socket_t socket, int flags,
                                         evdns_request_callback_fn_type callback, void* user_data) {
    return evdns_add_server_port_with_base(nullptr, socket, flags, callback, user_data);
}
