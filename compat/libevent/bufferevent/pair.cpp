// Two bufferevents joined in memory.

#include "compat/libevent/bufferevent/bufferevent.hpp"
#include "compat/libevent/common/log.hpp"

namespace evloom::libevent {
namespace {

class PairEnd final : public Bufferevent {
public:
    // Deferred, or the callbacks of the two ends would nest without limit.
    PairEnd(event_base* base, int options, PairEnd* first)
        : Bufferevent{base, -1, 0, options | BEV_OPT_DEFER_CALLBACKS, first}, partner_{first} {
        input->frozen_back = output->frozen_front = true;
        if (first != nullptr) {
            first->partner_ = this;
        }
    }

    PairEnd* partner() const noexcept { return partner_; }

    int flush(short directions, bufferevent_flush_mode mode) override {
        if (partner_ == nullptr) {
            return -1;
        }
        if (mode == BEV_NORMAL) {
            return 0;
        }
        const LockedHold other{partner_};
        int ended = BEV_EVENT_EOF;
        if ((directions & EV_READ) != 0) {
            partner_->pass_on(mode);
            ended |= BEV_EVENT_WRITING;
        }
        if ((directions & EV_WRITE) != 0) {
            pass_on(mode);
            ended |= BEV_EVENT_READING;
        }
        if (mode == BEV_FINISHED) {
            other->trigger_event(static_cast<short>(ended));
        }
        return 0;
    }

private:
    int start(short direction) override {
        restart_timeout(direction);
        pass_on_if_wanted(direction);
        return 0;
    }

    void stop(short direction) override { unwatch(direction); }

    void output_added() override {
        pass_on_if_wanted(EV_WRITE);
        keep_write_timeout();
    }

    void unlink() noexcept override {
        if (partner_ != nullptr) {
            std::exchange(partner_, nullptr)->partner_ = nullptr;
        }
    }

    void pass_on_if_wanted(short direction) {
        if (partner_ == nullptr) {
            return;
        }
        const LockedHold other{partner_};
        PairEnd& writer = direction == EV_READ ? *partner_ : *this;
        if ((writer.enabled & EV_WRITE) != 0 && writer.partner_->going(EV_READ) &&
            !writer.output->bytes.empty()) {
            writer.pass_on(BEV_NORMAL);
        }
    }

    /// Needs a LockedHold on both ends.
    void pass_on(bufferevent_flush_mode mode) {
        PairEnd& reader = *partner_;
        std::size_t count = reader.input_room();
        // Flushing overruns a full input, and the end must not overtake data.
        if (mode == BEV_FINISHED || (mode == BEV_FLUSH && count == 0)) {
            count = net::Buffer::npos;
        }
        net::Outcome moved;
        output->frozen_front = reader.input->frozen_back = false;
        {
            const evbuffer::Batch removing{*output};
            const evbuffer::Batch adding{*reader.input};
            moved = attempt([&] {
                return net::Outcome{net::Outcome::done,
                                    reader.input->bytes.splice(output->bytes, count)};
            });
        }
        output->frozen_front = reader.input->frozen_back = true;
        if (moved.error) {
            give_up(EV_WRITE, BEV_EVENT_ERROR, moved.error);
            return;
        }
        if (moved.bytes > 0) {
            reader.note_progress(EV_READ);
            note_progress(EV_WRITE);
        }
        reader.trigger(EV_READ);
        trigger(EV_WRITE);
    }

    PairEnd* partner_;
};

} // namespace
} // namespace evloom::libevent

using evloom::libevent::Bufferevent;
using evloom::libevent::PairEnd;

int bufferevent_pair_new(event_base* base, int options, bufferevent* pair[2]) {
    return evloom::libevent::zero_or_failure([&] {
        auto first = std::make_unique<PairEnd>(base, options, nullptr);
        pair[1] = new PairEnd{base, options, first.get()};
        pair[0] = first.release();
    });
}

bufferevent* bufferevent_pair_get_partner(bufferevent* bev) {
    const Bufferevent::LockedHold held{bev};
    const auto* end = dynamic_cast<PairEnd*>(&*held);
    return end != nullptr ? end->partner() : nullptr;
}
