#pragma once

#include "compat/libevent/bufferevent/bufferevent.hpp"

namespace evloom::libevent {

/// A bufferevent on top of another, whose callbacks it takes over. Its own events are mere timers.
class EVLOOM_API Layered : public Bufferevent {
public:
    ~Layered() override;

    Bufferevent* underlying() const noexcept final { return &below; }
    int fd() const noexcept override;
    int set_fd(int fd) override;
    int set_connecting_fd(int fd) override;

protected:
    /// The one below is not touched until attach().
    Layered(event_base* base, Bufferevent& lower, int options);

    /// Enables the one below, which reads only while it is let.
    void attach();
    void let_read(bool wanted);
    void unlink() noexcept override;
    /// How much the output below takes before it reaches its high watermark.
    std::size_t room_below() const noexcept;

    /// The event callback of the one below. The other two arrive as ready().
    virtual void event_below(short what) = 0;

    Bufferevent& below;

private:
    template <short Direction>
    static void on_data(bufferevent*, void* self);
    static void on_event(bufferevent*, short what, void* self);
};

} // namespace evloom::libevent
