#include "net/dns/lookup.hpp"

#include "net/dns/resolver_state.hpp"
#include "net/socket/system.hpp"

#include <algorithm>

namespace evloom::net::dns {
namespace {

/// "It does not exist" is true only if every question said so.
std::error_code more_specific(std::error_code first, std::error_code second) {
    if (!first || first == DnsError::not_found) {
        return second;
    }
    return first == DnsError::no_data && !is_final(second) ? second : first;
}

bool is_silence(std::error_code error) {
    return error == DnsError::timeout || error == DnsError::unreachable;
}

/// The reply for both families, which is a success if either is.
Reply merged(Reply first, Reply second) {
    if (static_cast<bool>(first.error) != static_cast<bool>(second.error)) {
        return std::move(first.error ? second : first);
    }
    first.error = more_specific(first.error, second.error);
    first.records.insert(first.records.end(), second.records.begin(), second.records.end());
    first.ttl = std::min(first.ttl, second.ttl);
    return first;
}

} // namespace

Lookup::Lookup(std::shared_ptr<ResolverState> state, Handler<Reply> handler, QueryOptions options,
               Port port)
    : state_{std::move(state)}, handler_{std::move(handler)}, options_{std::move(options)},
      port_{port}, questions_{{{state_->dispatcher(), *this}, {state_->dispatcher(), *this}}} {}

void Lookup::ask(std::optional<Name> name, RecordType type, std::string system_host) {
    if (!name) {
        answer({DnsError::bad_name});
        return;
    }
    system_host_ = std::move(system_host);
    const Settings& settings = state_->configuration().settings();
    const std::size_t size_as_given = name->text.size();
    name->absolute = name->absolute || !options_.search;
    names_ = names_to_ask(std::move(*name), settings.search, settings.ndots);
    // The name as given is the shortest, and comes first or last.
    as_given_ = names_[0].size() == size_as_given ? 0 : names_.size() - 1;
    if (type != RecordType::a || options_.family != Address::Family::ipv6) {
        questions_[question_count_++].type = type;
    }
    if (type == RecordType::a && options_.family != Address::Family::ipv4) {
        questions_[question_count_++].type = RecordType::aaaa;
    }
    state_->note_waiting(*this);
    ask_next_name();
}

void Lookup::ask_system(std::string host, std::error_code error) {
    system_host_ = std::move(host);
    failure_ = {error};
    if (system_host_.empty()) {
        answer(failure_);
    } else {
        call_system();
    }
}

void Lookup::answer(Reply reply) {
    result_ = std::move(reply);
    state_->note_immediate(*this);
}

void Lookup::call_system() try {
    state_->note_waiting(*this);
    system_ticket_ = state_->system().start(system_host_, options_.family, [this](Reply reply) {
        complete(std::move(reply.error ? failure_ : reply));
    });
} catch (const std::system_error& failure) {
    complete({failure.code()});
}

void Lookup::ask_next_name() {
    early_ = nullptr;
    for (Question& question : questions()) {
        question.name = names_[names_asked_];
        question.any_owner = options_.servers_only;
        state_->dispatcher().ask(question);
    }
    ++names_asked_;
}

void Lookup::answered(Question& question) noexcept try {
    if (question_count_ == 1 || early_ != nullptr) {
        name_answered();
        return;
    }
    early_ = &question;
    if (options_.on_early && !question.reply.error) {
        state_->note_ready(*this);
    }
} catch (const std::exception&) {
    complete({system_error(ENOMEM)});
}

void Lookup::name_answered() {
    const auto error_of = [](const Question& each) { return each.reply.error; };
    const bool absent = std::ranges::any_of(questions(), is_final, error_of);
    const bool silent = std::ranges::all_of(questions(), is_silence, error_of);
    Reply reply = std::move(questions_[0].reply);
    if (question_count_ == 2) {
        reply = merged(std::move(reply), std::move(questions_[1].reply));
    }
    if (!reply.error || reply.error.category() != dns_category()) {
        complete(std::move(reply));
        return;
    }
    // A caller who gives a full name wants the error for that name, not for the searched names.
    if (as_given_ > 0 || names_asked_ == 1) {
        failure_.error = more_specific(failure_.error, reply.error);
    }
    failure_.ttl = std::min(failure_.ttl, reply.ttl);
    if (choose_next_name(absent, silent, reply.error)) {
        ask_next_name();
    } else if (!system_host_.empty()) {
        withdraw();
        call_system();
    } else {
        complete(std::move(failure_));
    }
}

// glibc leaves the search list at a failure other than SERVFAIL, and asks for the name as given.
// Doing that first finds the same host, and the rest of the list can only add to what glibc finds.
bool Lookup::choose_next_name(bool absent, bool silent, std::error_code error) {
    // One silent name may be a broken domain, but two suggest that the servers are gone.
    if (names_asked_ == names_.size() || (silent && ++silent_names_ == 2)) {
        return false;
    }
    if (!absent && error != DnsError::server_failure && as_given_ > names_asked_) {
        std::rotate(names_.begin() + static_cast<std::ptrdiff_t>(names_asked_), names_.end() - 1,
                    names_.end());
        as_given_ = names_asked_;
    }
    return true;
}

void Lookup::withdraw() noexcept {
    system_ticket_.reset();
    for (Question& question : questions()) {
        state_->dispatcher().withdraw(question);
    }
}

void Lookup::complete(Reply reply) noexcept {
    withdraw();
    result_ = std::move(reply);
    state_->note_ready(*this);
}

void Lookup::interrupt() noexcept {
    if (!result_) {
        complete({DnsError::cancelled});
    }
}

void Lookup::leave_to_parent() noexcept {
    if (question_count_ > 0 || !system_host_.empty()) {
        complete({DnsError::cancelled});
    }
}

void Lookup::deliver() {
    Reply& reply = result_ ? *result_ : early_->reply;
    for (Record& record : reply.records) {
        if (auto* address = std::get_if<Address>(&record)) {
            *address = address->with_port(port_);
        }
    }
    if (!result_) {
        state_->note_waiting(*this);
        options_.on_early(records_of<Address>(reply));
        return;
    }
    const std::unique_ptr<Lookup> owner = std::move(self);
    const Handler<Reply> handler = std::move(handler_);
    const QueryOptions unused = std::move(options_);
    state_->forget(*this);
    handler(std::move(reply));
}

void Lookup::cancel() noexcept {
    const std::unique_ptr<Lookup> owner = std::move(self);
    withdraw();
    state_->forget(*this);
    const Handler<Reply> handler = std::move(handler_);
    const QueryOptions unused = std::move(options_);
}

} // namespace evloom::net::dns
