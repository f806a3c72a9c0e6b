# The contract of backend.h as checks, for evinfo and for the tests.
add_library(evloom_contract STATIC
  contract.cpp descriptor_checks.cpp files.cpp host_checks.cpp isolation.cpp optional_checks.cpp
  readiness_checks.cpp rig.cpp)
target_include_directories(evloom_contract PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(evloom_contract PUBLIC evloom Threads::Threads)
