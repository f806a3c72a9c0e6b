# libevent's own headers give the drop-in its layouts. None of its libraries is linked.
find_path(LIBEVENT_INCLUDE_DIR event2/event-config.h)
if(LIBEVENT_INCLUDE_DIR)
  file(STRINGS ${LIBEVENT_INCLUDE_DIR}/event2/event-config.h is_2_1
       REGEX "EVENT__NUMERIC_VERSION 0x0201")
endif()
if(NOT is_2_1)
  message(STATUS "evloom: skipping the drop-in for libevent, which needs the headers of "
                 "libevent 2.1 (libevent-dev)")
  return()
endif()
include(CheckIncludeFile)
check_include_file(sys/queue.h EVLOOM_HAVE_SYS_QUEUE_H)
if(NOT EVLOOM_HAVE_SYS_QUEUE_H)
  message(STATUS "evloom: skipping the drop-in for libevent, which needs sys/queue.h "
                 "(bsd-compat-headers on Alpine)")
  return()
endif()

# evloom_add_libevent_part(target file_name source...) builds libFILE_NAME-2.1.so.7.
function(evloom_add_libevent_part target file_name)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE ${LIBEVENT_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE evloom_drop_in_settings evloom::net Boost::headers)
  # Programs for macOS record libtool's version of the library, which is one more.
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name}-2.1 SOVERSION 7
                        MACHO_COMPATIBILITY_VERSION 8 MACHO_CURRENT_VERSION 8.1)
  evloom_limit_exports(${target} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  evloom_install_relocatable(${target} ${drop_in_folder})
  evloom_add_rpath(${target} "")
  if(NOT APPLE)
    target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  endif()
endfunction()

evloom_add_libevent_part(evloom_libevent_core event_core
  common/lock.cpp common/log.cpp common/memory.cpp common/posix_locks.cpp

  # buffer/
  buffer/adding.cpp buffer/evbuffer.cpp buffer/files.cpp buffer/looking.cpp buffer/removing.cpp

  # bufferevent/
  bufferevent/bufferevent.cpp bufferevent/calls.cpp bufferevent/connecting.cpp
  bufferevent/filter.cpp bufferevent/layered.cpp bufferevent/listener.cpp
  bufferevent/over_descriptor.cpp bufferevent/pair.cpp bufferevent/rate_limit_group.cpp
  bufferevent/rate_limits.cpp bufferevent/socket.cpp

  # event/
  event/base.cpp event/base_functions.cpp event/config.cpp event/current_base.cpp
  event/debug_mode.cpp event/event_functions.cpp event/listing.cpp event/loop.cpp
  event/services.cpp event/shared_names.cpp event/signals.cpp event/watching.cpp

  # util/
  util/address_lookup.cpp util/address_text.cpp util/addrinfo.cpp util/random.cpp util/sockets.cpp
  util/text.cpp util/time.cpp
)
target_link_libraries(evloom_libevent_core PRIVATE evloom_drop_in)

evloom_add_libevent_part(evloom_libevent_pthreads event_pthreads pthreads.cpp)
target_link_libraries(evloom_libevent_pthreads PRIVATE evloom_libevent_core)

if(TARGET evloom::tls)
  find_package(OpenSSL 3 REQUIRED COMPONENTS SSL)
  evloom_add_libevent_part(evloom_libevent_openssl event_openssl
    openssl/over_bufferevent.cpp openssl/over_socket.cpp
    openssl/program_bios.cpp openssl/tls_driver.cpp)
  target_link_libraries(evloom_libevent_openssl PRIVATE evloom_libevent_core evloom::tls OpenSSL::SSL)
else()
  message(STATUS "evloom: skipping the drop-in for libevent_openssl, which needs libevloom_tls")
endif()

# On macOS a program looks for each name only in the library that it was linked against, and in
# those which that library re-exports.
function(evloom_add_to_umbrella part)
  target_link_libraries(evloom_libevent PRIVATE ${part})
  if(APPLE)
    target_link_options(evloom_libevent PRIVATE "LINKER:-reexport_library,$<TARGET_FILE:${part}>")
  endif()
endfunction()

evloom_add_libevent_part(evloom_libevent event umbrella.cpp)
evloom_add_to_umbrella(evloom_libevent_core)
if(NOT APPLE)
  target_link_options(evloom_libevent PRIVATE LINKER:--no-as-needed)
endif()

if(TARGET evloom::dns AND TARGET evloom::http)
  evloom_add_libevent_part(evloom_libevent_extra event_extra
    # dns/
    dns/base.cpp dns/getaddrinfo.cpp dns/global_base.cpp dns/log.cpp dns/lookups.cpp
    dns/name_search.cpp dns/server.cpp dns/setup.cpp dns/transaction.cpp
    ${PROJECT_SOURCE_DIR}/net/dns/names.cpp ${PROJECT_SOURCE_DIR}/net/dns/wire.cpp

    # http/
    http/client_connection.cpp http/client_exchange.cpp http/connection.cpp http/escaping.cpp
    http/key_values.cpp http/outgoing_fields.cpp http/pages.cpp http/request.cpp http/server.cpp
    http/server_connection.cpp http/server_replies.cpp http/uri.cpp
  )
  target_link_libraries(evloom_libevent_extra PRIVATE evloom_libevent_core evloom::dns evloom::http)
  evloom_add_to_umbrella(evloom_libevent_extra)
else()
  message(STATUS "evloom: skipping the drop-in for libevent_extra, which needs libevloom_dns")
endif()
