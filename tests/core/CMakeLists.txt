evloom_add_test(core_test LABELS core SOURCES
  descriptor_hazards_test.cpp
  io_test.cpp
  lifetime_test.cpp
  outside_events_test.cpp
  queue_models_test.cpp
  run_test.cpp
  time_test.cpp)
