// The bufferevent that passes data through the program's functions.

#include "compat/libevent/bufferevent/layered.hpp"
#include "compat/libevent/common/log.hpp"

namespace evloom::libevent {
namespace {

bufferevent_filter_result pass_unchanged(evbuffer* from, evbuffer* to, ev_ssize_t limit,
                                         bufferevent_flush_mode, void*) {
    return evbuffer_remove_buffer(from, to, static_cast<std::size_t>(limit)) >= 0 ? BEV_OK
                                                                                  : BEV_ERROR;
}

class Filter final : public Layered {
public:
    Filter(Bufferevent& lower, bufferevent_filter_cb reading, bufferevent_filter_cb writing,
           int options, void (*free_context)(void*), void* context)
        : Layered{lower.ev_base, lower, options},
          functions_{reading != nullptr ? reading : pass_unchanged,
                     writing != nullptr ? writing : pass_unchanged},
          free_context_{free_context}, context_{context} {
        attach();
    }

    ~Filter() override {
        if (free_context_ != nullptr) {
            contained("the cleanup of a filter", [this] { free_context_(context_); });
        }
    }

    int flush(short directions, bufferevent_flush_mode mode) override {
        const bool read = (directions & EV_READ) != 0 && run(EV_READ, mode) != Run::idle;
        const bool written = (directions & EV_WRITE) != 0 && push(mode);
        bufferevent_flush(&below, directions, mode);
        return read || written ? 1 : 0;
    }

private:
    enum class Run : std::uint8_t { idle, produced, produced_and_willing };

    int start(short direction) override {
        renew_timeout(direction);
        if (direction == EV_READ) {
            let_read(true);
        }
        // Nothing will announce again what has had to wait. It is not taken at once, since a read
        // callback within bufferevent_read() would see later bytes before its caller has these.
        if (has_work(direction, BEV_NORMAL)) {
            ready_soon(direction);
        }
        return 0;
    }

    void stop(short direction) override {
        unwatch(direction);
        if (direction == EV_READ) {
            let_read(false);
        }
    }

    void ready(short direction, bool announced) override {
        if (direction == EV_WRITE) {
            push(BEV_NORMAL);
        } else if (announced || has_work(EV_READ, BEV_NORMAL)) {
            pump(EV_READ, BEV_NORMAL);
        }
    }

    // The end does not overtake input that is about to be taken.
    void event_below(short what) override {
        if (due_soon(EV_READ)) {
            ready(EV_READ, false);
        }
        trigger_event(what);
    }

    void output_added() override {
        if (!pushing_) {
            push(BEV_NORMAL);
            keep_write_timeout();
        }
    }

    // libevent refills the input at once, which is harmless where the callback is deferred.
    void input_removed() override {
        if (due_soon(EV_READ) && has_option(BEV_OPT_DEFER_CALLBACKS)) {
            ready(EV_READ, false);
        }
    }

    evbuffer* source(short direction) const noexcept {
        return direction == EV_READ ? below.input : output;
    }

    std::size_t room(short direction, bufferevent_flush_mode mode) const noexcept {
        if (mode != BEV_NORMAL) {
            return net::Buffer::npos;
        }
        return direction == EV_READ ? input_room() : room_below();
    }

    bool may_produce(short direction, bufferevent_flush_mode mode) const noexcept {
        return (enabled & direction) != 0 && room(direction, mode) > 0;
    }

    bool has_work(short direction, bufferevent_flush_mode mode) const noexcept {
        return evbuffer_get_length(source(direction)) > 0 && may_produce(direction, mode);
    }

    /// Calls the program's function for as long as it produces. It may hold data of its own, so it
    /// is called even with none to give, except for ordinary writing.
    Run run(short direction, bufferevent_flush_mode mode) {
        if (mode == BEV_NORMAL &&
            !(direction == EV_READ ? may_produce(EV_READ, mode) : has_work(EV_WRITE, mode))) {
            return Run::idle;
        }
        Run result = Run::idle;
        do {
            if (call_recorded(functions_[index_of(direction)], source(direction),
                              direction == EV_READ ? input : below.output,
                              static_cast<ev_ssize_t>(room(direction, mode)), mode,
                              context_) != BEV_OK) {
                result = std::min(result, Run::produced);
                break;
            }
            result = Run::produced_and_willing;
        } while (has_work(direction, mode));
        if (result != Run::idle) {
            renew_timeout(direction);
        }
        return result;
    }

    /// Runs the function and the program's callback in turn. Returns whether anything was produced.
    bool pump(short direction, bufferevent_flush_mode mode) {
        bool any = false;
        Run result = Run::idle;
        do {
            result = run(direction, mode);
            if (result != Run::idle) {
                any = true;
                trigger(direction);
            }
        } while (result == Run::produced_and_willing && (direction == EV_WRITE || !freed()) &&
                 has_work(direction, mode));
        return any;
    }

    // What the write callback adds is taken by the same pump, and not by a nested one.
    bool push(bufferevent_flush_mode mode) {
        const auto raised = raise_flag(pushing_);
        return pump(EV_WRITE, mode);
    }

    std::array<bufferevent_filter_cb, 2> functions_;
    void (*free_context_)(void*);
    void* context_;
    bool pushing_ = false;
};

} // namespace
} // namespace evloom::libevent

bufferevent* bufferevent_filter_new(bufferevent* underlying, bufferevent_filter_cb input_filter,
                                    bufferevent_filter_cb output_filter, int options,
                                    void (*free_context)(void*), void* ctx) {
    using namespace evloom::libevent;
    if (underlying == nullptr) {
        return nullptr;
    }
    return new_or_null<Filter>(Bufferevent::of(underlying), input_filter, output_filter, options,
                               free_context, ctx);
}
