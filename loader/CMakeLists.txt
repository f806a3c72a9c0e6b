# libevloom is the core plus the loader.
add_library(evloom SHARED
  backends.cpp choice.cpp discovery.cpp drop_in.cpp environment.cpp failure.cpp file_check.cpp
  linked_plugins.cpp open_loop.cpp plugin_file.cpp probe.cpp registry.cpp selection.cpp
  wish_list.cpp
  $<TARGET_OBJECTS:evloom_core>)
add_library(evloom::evloom ALIAS evloom)
# So that building just a program builds the backends that it will look for.
add_dependencies(evloom evloom_plugins)

configure_file(version.hpp.in include/evloom/version.hpp @ONLY)
set(public_headers ${PROJECT_SOURCE_DIR}/core/include ${CMAKE_CURRENT_SOURCE_DIR}/include
                   ${CMAKE_CURRENT_BINARY_DIR}/include)

target_include_directories(evloom
  PUBLIC "$<BUILD_INTERFACE:${public_headers}>" $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_features(evloom PUBLIC cxx_std_20)
target_link_libraries(evloom PRIVATE Boost::headers Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(evloom PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

evloom_limit_exports(evloom ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT APPLE)
  # The library stays mapped, since fork handlers and the registry of plugins outlive any one user.
  # Its calls to its own functions bypass the PLT.
  target_link_options(evloom PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
endif()

install(TARGETS evloom EXPORT evloom)
list(TRANSFORM public_headers APPEND /)
install(DIRECTORY ${public_headers} TYPE INCLUDE)
