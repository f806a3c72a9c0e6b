# The drop-ins: libraries with another project's binary interface, over evloom's engine.

set(drop_in_folder ${CMAKE_INSTALL_LIBDIR}/evloom/compat)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/evloom/compat)

# How every library of a drop-in is built.
add_library(evloom_drop_in_settings INTERFACE)
target_include_directories(evloom_drop_in_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(evloom_drop_in_settings INTERFACE evloom Threads::Threads)
# The engine sees the program's watchers as its own Heads.
target_compile_options(evloom_drop_in_settings INTERFACE
  -fno-strict-aliasing -fno-tree-slp-vectorize
  $<$<NOT:$<PLATFORM_ID:Darwin>>:-fno-semantic-interposition -fno-plt>)
# Loops run code of the drop-in, and may outlive the module that brought it in.
target_link_options(evloom_drop_in_settings INTERFACE
  $<$<NOT:$<PLATFORM_ID:Darwin>>:LINKER:-z,nodelete>)

# For a library that makes loops: it loads the plugins as soon as it is loaded itself.
add_library(evloom_drop_in OBJECT common/backend_choice.cpp common/diagnostics.cpp)
target_link_libraries(evloom_drop_in PUBLIC evloom_drop_in_settings)

if(EVLOOM_LIBEV)
  add_subdirectory(libev)
endif()
if(EVLOOM_LIBEVENT AND EVLOOM_NET)
  add_subdirectory(libevent)
elseif(EVLOOM_LIBEVENT)
  message(STATUS "evloom: skipping the drop-in for libevent, which needs EVLOOM_NET")
endif()
