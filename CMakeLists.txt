cmake_minimum_required(VERSION 3.25)
project(evloom VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "An event loop for embedding in long-lived programs")

option(EVLOOM_WERROR "Treat compiler warnings as errors" OFF)
option(EVLOOM_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(EVLOOM_NET "Build the networking libraries" ON)
option(EVLOOM_LIBEV "Build the drop-in for libev" ON)
option(EVLOOM_LINK_PLUGINS "Link the backends into libevloom, for hosts that cannot dlopen" OFF)
set(EVLOOM_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests and the benchmark" ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
endif()

include(GNUInstallDirs)
include(cmake/Targets.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Boost 1.74 REQUIRED COMPONENTS program_options)

add_subdirectory(core)
add_subdirectory(loader)
add_subdirectory(plugins)
if(EVLOOM_NET)
  add_subdirectory(net)
endif()
add_subdirectory(compat)
add_subdirectory(tools)
include(cmake/Package.cmake)

if(EVLOOM_EXAMPLES)
  add_subdirectory(examples)
endif()

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  enable_testing()
  add_subdirectory(tools/bench)
  add_subdirectory(tests)
endif()
