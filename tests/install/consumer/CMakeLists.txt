# A project that uses evloom: from a git URL if EVLOOM_URL is given, and otherwise installed.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
include(CTest)

if(EVLOOM_URL)
  include(FetchContent)
  FetchContent_Declare(evloom GIT_REPOSITORY ${EVLOOM_URL} GIT_TAG main)
  FetchContent_MakeAvailable(evloom)
else()
  find_package(evloom 0.1 REQUIRED)
endif()

add_executable(app app.cpp)
target_link_libraries(app PRIVATE evloom::evloom)

if(TARGET evloom::net)
  add_executable(net_app net_app.cpp)
  target_link_libraries(net_app PRIVATE evloom::net)
endif()
