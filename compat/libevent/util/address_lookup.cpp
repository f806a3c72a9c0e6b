#include "compat/libevent/util/address_lookup.hpp"

#include "compat/libevent/event/services.hpp"

namespace evloom::libevent {

AddressLookup address_lookup;

PendingLookup::PendingLookup(const evdns_base& resolver) : base_{address_lookup.base_of(resolver)} {
    if (base_ != nullptr) {
        const NativeAccess access{*base_};
        end_of_base_.emplace(access.loop(), [this] { base_ = nullptr; }).start();
    }
}

PendingLookup::~PendingLookup() {
    if (base_ != nullptr) {
        const NativeAccess access{*base_};
        end_of_base_.reset();
    }
}

} // namespace evloom::libevent
