// libevent-2.1.so has nothing of its own. It brings in the parts, so that a process which also
// loads them by name has one copy of their state.
