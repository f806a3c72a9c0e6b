#include "compat/libevent/util/address_lookup.hpp"

namespace evloom::libevent {

AddressLookup address_lookup;

} // namespace evloom::libevent
