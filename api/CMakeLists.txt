# The native API, and libevloom, which holds it together with the loader and the core.
evloom_add_part(evloom_api
  c/errors.cpp
  c/loops.cpp
  c/posting.cpp
  c/reports.cpp
  c/watchers.cpp
  inspection.cpp
  loop.cpp
  native_engine.cpp
  open_loop.cpp
  recorder/loop_record.cpp
  recorder/output.cpp
  recorder/recording.cpp
  recorder/report.cpp
  recorder/session.cpp
  recorder/sites.cpp
  recorder/symbols.cpp
  recorder/text.cpp
  recorder/trace.cpp
  recorder/writer.cpp
  tasks/awaitables.cpp
  tasks/block_on.cpp
  tasks/channel.cpp
  tasks/fiber.cpp
  tasks/frame_memory.cpp
  tasks/permits.cpp
  tasks/relay.cpp
  tasks/scheduler.cpp
  tasks/task_group.cpp
  tasks/together.cpp
  threads/inbox.cpp
  threads/worker_pool.cpp
  virtual_clock.cpp
  watchers/deferred.cpp
  watchers/folder.cpp
  watchers/folder_hints.cpp
  watchers/folder_scans.cpp
  watchers/folder_tree.cpp
  watchers/io.cpp
  watchers/loop_watchers.cpp
  watchers/periodic.cpp
  watchers/process_watchers.cpp
  watchers/timer.cpp
  watchers/watcher.cpp)
target_link_libraries(evloom_api PRIVATE evloom_loader evloom_core)
configure_file(version.hpp.in include/evloom/version.hpp @ONLY)
target_include_directories(evloom_api PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)

add_library(evloom SHARED
  $<TARGET_OBJECTS:evloom_core> $<TARGET_OBJECTS:evloom_loader> $<TARGET_OBJECTS:evloom_api>)
add_library(evloom::evloom ALIAS evloom)
# So that building just a program builds the backends that it will look for.
add_dependencies(evloom evloom_plugins)

set(public_headers ${PROJECT_SOURCE_DIR}/core/include ${PROJECT_SOURCE_DIR}/loader/include
                   ${CMAKE_CURRENT_SOURCE_DIR}/include ${CMAKE_CURRENT_BINARY_DIR}/include)
target_include_directories(evloom
  INTERFACE "$<BUILD_INTERFACE:${public_headers}>" $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(evloom PUBLIC cxx_std_20)
target_link_libraries(evloom PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(evloom PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

# Only this library has the C API, and some linkers take no more than one version script.
file(READ ${EVLOOM_EXPORTS} cxx_exports)
file(READ c/exports.map c_exports)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS c/exports.map)
file(CONFIGURE OUTPUT exports.map CONTENT "${cxx_exports}${c_exports}" @ONLY)
evloom_limit_exports(evloom ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
if(NOT APPLE)
  # The library stays mapped, since fork handlers and the registry of plugins outlive any one user.
  # Its calls to its own functions bypass the PLT.
  target_link_options(evloom PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
endif()

install(TARGETS evloom EXPORT evloom)
list(TRANSFORM public_headers APPEND /)
install(DIRECTORY ${public_headers} TYPE INCLUDE)

# The manual page takes its synopsis from the header. Its lines break only after commas.
file(READ include/evloom/evloom.h c_header)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/evloom/evloom.h)
string(REGEX MATCHALL "\n[a-z][a-z0-9_* ]+\\([^;]+" declarations "${c_header}")
list(TRANSFORM declarations REPLACE "\n *" "\n")
list(TRANSFORM declarations REPLACE "([^,]) " "\\1\\\\ ")
list(JOIN declarations ";\n.ti -8n" synopsis)
set(synopsis ".ti -8n${synopsis};")
configure_file(c/evloom.3.in evloom.3 @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/evloom.3 DESTINATION ${CMAKE_INSTALL_MANDIR}/man3)
