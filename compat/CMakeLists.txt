# The drop-ins: libraries with another project's binary interface, over evloom's engine.

set(drop_in_folder ${CMAKE_INSTALL_LIBDIR}/evloom/compat)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/evloom/compat)

# Linking this makes a library a drop-in: it loads the plugins as soon as it is loaded itself.
add_library(evloom_drop_in OBJECT common/backend_choice.cpp common/diagnostics.cpp)
target_include_directories(evloom_drop_in PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(evloom_drop_in PUBLIC evloom Threads::Threads)
# The engine sees the program's watchers as its own Heads.
target_compile_options(evloom_drop_in INTERFACE -fno-strict-aliasing -fno-tree-slp-vectorize
  $<$<NOT:$<PLATFORM_ID:Darwin>>:-fno-semantic-interposition -fno-plt>)
# Loops run code of the drop-in, and may outlive the module that brought it in.
target_link_options(evloom_drop_in INTERFACE $<$<NOT:$<PLATFORM_ID:Darwin>>:LINKER:-z,nodelete>)
add_dependencies(evloom_drop_in evloom_plugins)

add_subdirectory(libev)
