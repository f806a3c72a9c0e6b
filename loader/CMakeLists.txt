# Finds, loads, probes and chooses the backends. api/ links it into libevloom.
evloom_add_part(evloom_loader
  backends.cpp
  discovery.cpp
  drop_in.cpp
  environment.cpp
  facilities.cpp
  failure.cpp
  fork_proof_mutex.cpp
  limits.cpp
  names.cpp
  plugin_file.cpp
  probe.cpp
  registry.cpp
  requirements.cpp
  selection.cpp
  start.cpp)
target_link_libraries(evloom_loader PRIVATE evloom_core)
