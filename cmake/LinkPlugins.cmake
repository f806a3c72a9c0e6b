# For EVLOOM_LINK_PLUGINS: compiles each of evloom's own plugins a second time, with its entry
# function renamed, and makes it part of libevloom. It runs at the end of plugins/CMakeLists.txt.

get_property(plugins TARGET evloom_plugins PROPERTY MANUALLY_ADDED_DEPENDENCIES)
set(entries "")
foreach(plugin IN LISTS plugins)
  add_library(${plugin}_linked OBJECT)
  foreach(property SOURCES INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS LINK_LIBRARIES)
    get_property(value TARGET ${plugin} PROPERTY ${property})
    set_property(TARGET ${plugin}_linked PROPERTY ${property} ${value})
  endforeach()
  target_compile_definitions(${plugin}_linked PRIVATE evloom_backend_v1=linked_${plugin})
  target_sources(evloom PRIVATE $<TARGET_OBJECTS:${plugin}_linked>)
  get_property(libraries TARGET ${plugin} PROPERTY LINK_LIBRARIES)
  target_link_libraries(evloom PRIVATE ${libraries})
  string(APPEND entries "EVLOOM_PLUGIN(linked_${plugin})\n")
endforeach()

file(CONFIGURE OUTPUT linked/linked_plugins.inc CONTENT "${entries}")
target_include_directories(evloom_loader PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/linked)
target_compile_definitions(evloom_loader PRIVATE EVLOOM_LINK_PLUGINS)
