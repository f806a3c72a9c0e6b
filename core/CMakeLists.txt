# The engine and the native API. The loader folder links them into libevloom.
add_library(evloom_core OBJECT
  coro/awaitables.cpp
  coro/fiber.cpp
  coro/relay.cpp
  coro/together.cpp
  engine/async_table.cpp
  engine/backend_instance.cpp
  engine/capabilities.cpp
  engine/child_table.cpp
  engine/embed_table.cpp
  engine/engine.cpp
  engine/fd_table.cpp
  engine/iteration.cpp
  engine/kernel_state.cpp
  engine/loop_clock.cpp
  engine/own_descriptor.cpp
  engine/pending_queue.cpp
  engine/periodic_table.cpp
  engine/portal.cpp
  engine/signal_funnel.cpp
  engine/signal_table.cpp
  engine/stat_table.cpp
  engine/timer_heap.cpp
  engine/timer_queue.cpp
  engine/timer_sort.cpp
  engine/timer_wheel.cpp
  engine/waker.cpp
  native/inbox.cpp
  native/inspection.cpp
  native/io.cpp
  native/loop.cpp
  native/loop_watchers.cpp
  native/native_engine.cpp
  native/periodic.cpp
  native/process_watchers.cpp
  native/timer.cpp
  native/watcher.cpp
  native/worker_pool.cpp
  system/descriptors.cpp
  system/file_hints.cpp
  system/fork_count.cpp
  system/fork_proof_mutex.cpp)
target_include_directories(evloom_core PRIVATE include ${PROJECT_SOURCE_DIR})
target_link_libraries(evloom_core PRIVATE Boost::headers)
target_compile_options(evloom_core PRIVATE
  $<$<NOT:$<PLATFORM_ID:Darwin>>:-fno-semantic-interposition -fno-plt> -fno-tree-slp-vectorize)
