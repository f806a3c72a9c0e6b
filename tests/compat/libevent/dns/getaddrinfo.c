#include "stage.h"

struct Case {
    const char* node;
    const char* service;
    struct evutil_addrinfo hints;
};

static const struct evutil_addrinfo stream_hints = {.ai_socktype = SOCK_STREAM};

static void get_info(struct evdns_base* dns, const char* node, const char* service,
                     const struct evutil_addrinfo* hints) {
    const int before = results;
    printf("%s, %s\n", node != NULL ? node : "NULL", service != NULL ? service : "NULL");
    SHOW(evdns_getaddrinfo(dns, node, service, hints, show_addrinfo, "") != NULL);
    await(&results, before + 1);
}

static void get_each(const struct Case* cases, size_t count) {
    open_stage();
    struct evdns_base* dns = new_resolver();
    for (size_t index = 0; index < count; ++index) {
        get_info(dns, cases[index].node, cases[index].service, &cases[index].hints);
    }
    evdns_base_free(dns, 0);
    close_stage();
}

SCENE(getaddrinfo_at_once) {
    static const struct Case cases[] = {
        {NULL, NULL, {0}},
        {NULL, "80", {0}},
        {NULL, "80", {.ai_flags = EVUTIL_AI_PASSIVE}},
        {NULL, "80", {.ai_family = AF_INET6, .ai_protocol = IPPROTO_UDP}},
        {"10.0.0.1", NULL, {.ai_flags = EVUTIL_AI_CANONNAME}},
        {"10.0.0.1", "domain", {.ai_socktype = SOCK_DGRAM}},
        {"10.0.0.1", "0", {.ai_socktype = SOCK_RAW}},
        {"fe80::1", "65535", {.ai_protocol = IPPROTO_TCP}},
        {"10.0.0.1", "80", {.ai_family = AF_UNIX}},
        {"10.0.0.1", "80", {.ai_flags = EVUTIL_AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}},
        {"a.test", "80", {.ai_flags = EVUTIL_AI_NUMERICHOST}},
        {"a.test", "domain", {.ai_flags = EVUTIL_AI_NUMERICSERV}},
        {"a.test", "no-such-service", {0}},
        {"a.test", "65536", {0}},
        {"a.test", "-1", {0}},
        {"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "80", {0}},
    };
    get_each(cases, sizeof cases / sizeof *cases);
    SHOW(evdns_getaddrinfo(NULL, "10.0.0.1", "1", NULL, show_addrinfo, "no base") != NULL);
}

SCENE(getaddrinfo_from_servers) {
    static const struct Case cases[] = {
        {"two.test", "80", {0}},
        {"a.test", NULL, {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}},
        {"a.test", "1", {.ai_family = AF_INET6, .ai_protocol = IPPROTO_UDP}},
        {"a.test", "1", {.ai_flags = EVUTIL_AI_CANONNAME}},
        {"a.test", "1", {.ai_flags = EVUTIL_AI_ADDRCONFIG, .ai_family = AF_INET}},
        {"alias.test", "1", {.ai_flags = EVUTIL_AI_CANONNAME}},
        {"alias.test", "1", {0}},
        {"10.0.0.1", "1", {.ai_family = AF_INET6}},
        {"localhost", "1", {0}},
        {"rc3", "1", {0}},
        {"rc0", "1", {0}},
        {"rc1", "1", {0}},
    };
    shows_questions = 0;
    get_each(cases, sizeof cases / sizeof *cases);
}

SCENE(getaddrinfo_from_hosts_files) {
    open_stage();
    struct evdns_base* dns = new_resolver();
    const struct evutil_addrinfo ipv4 = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    SHOW(evdns_base_load_hosts(dns, file_with("10.0.0.1 one first # none\n::2 one\nbad two\n")));
    SHOW(evdns_base_load_hosts(dns, file_with("10.0.0.2\tOne\n")));
    const char* names[] = {"one", "FIRST", "none", "two"};
    for (size_t index = 0; index < sizeof names / sizeof *names; ++index) {
        get_info(dns, names[index], "80", &ipv4);
    }
    get_info(dns, "one", "80", &stream_hints);
    look_up(dns, "one", 0);
    const char* paths[] = {NULL, "/no/such/file"};
    for (size_t index = 0; index < 2; ++index) {
        evdns_base_clear_host_addresses(dns);
        get_info(dns, "one", "80", &ipv4);
        get_info(dns, "localhost", "80", &ipv4);
        SHOW(evdns_base_load_hosts(dns, paths[index]));
        get_info(dns, "LocalHost", "80", &stream_hints);
    }
    evdns_base_free(dns, 0);
    close_stage();
}

SCENE(getaddrinfo_cut_short) {
    open_stage();
    shows_questions = 0;
    struct evdns_base* dns = new_resolver();
    struct evdns_getaddrinfo_request* request =
        evdns_getaddrinfo(dns, "skew", "1", &stream_hints, show_addrinfo, "half answered");
    await(&questions, 2);
    settle();
    evdns_getaddrinfo_cancel(request);
    SHOW(results);
    settle();
    evdns_getaddrinfo_cancel(evdns_getaddrinfo(dns, "a", "1", NULL, show_addrinfo, "at once"));
    settle();
    evdns_base_set_option(dns, "getaddrinfo-allow-skew", "0.002");
    get_info(dns, "skew", "1", &stream_hints);
    evdns_base_free(dns, 0);

    for (int fail = 0; fail < 2; ++fail) {
        dns = new_resolver();
        evdns_getaddrinfo(dns, "drop", "1", NULL, show_addrinfo, "freed");
        evdns_base_free(dns, fail);
        SHOW(results);
        settle();
    }
    dns = new_resolver();
    evdns_base_set_option(dns, "timeout", "0.002");
    get_info(dns, "drop", "1", NULL);
    evdns_base_free(dns, 0);
    close_stage();
}

static void keep_info(int error, struct evutil_addrinfo* list, void* place) {
    MUST((error == 0) == (list != NULL));
    for (const struct evutil_addrinfo* entry = list; entry != NULL; entry = entry->ai_next) {
        MUST(((const struct sockaddr_in*)(void*)entry->ai_addr)->sin_port == htons(80));
    }
    evutil_freeaddrinfo(list);
    *(int*)place = error;
    ++results;
}

OURS(getaddrinfo_gives_whole_addresses_or_an_error) {
    open_stage();
    struct evdns_base* dns = new_resolver();
    int error = -1;
    evdns_base_load_hosts(dns, file_with("10.0.0.1 one\r\n"));
    MUST(evdns_getaddrinfo(dns, "One.", "80", NULL, keep_info, &error) == NULL && error == 0);
    const struct evutil_addrinfo ipv6 = {.ai_family = AF_INET6};
    MUST(evdns_getaddrinfo(dns, "one", "80", &ipv6, keep_info, &error) == NULL);
    MUST(error == EVUTIL_EAI_ADDRFAMILY);
    const struct evutil_addrinfo configured = {.ai_flags = EVUTIL_AI_ADDRCONFIG};
    evdns_getaddrinfo(dns, "a.test", "80", &configured, keep_info, &error);
    await_results(1);
    MUST(error == 0);

    struct evdns_getaddrinfo_request* request =
        evdns_getaddrinfo(dns, "drop", "80", NULL, keep_info, &error);
    evdns_base_free(dns, 0);
    settle();
    evdns_getaddrinfo_cancel(request);
    await_results(1);
    MUST(error == EVUTIL_EAI_CANCEL);
    close_stage();
}
