add_library(evloom_test_support STATIC
  backends.cpp descriptors.cpp driving.cpp forked_child.cpp loopback.cpp nginx.cpp process.cpp
  temp_folder.cpp)
target_include_directories(evloom_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(evloom_test_support PUBLIC evloom GTest::gtest Threads::Threads)
set_property(SOURCE backends.cpp PROPERTY COMPILE_DEFINITIONS
  "EVLOOM_TESTED_PLUGINS=$<JOIN:$<GENEX_EVAL:$<TARGET_PROPERTY:TESTED_PLUGINS>>,$<COMMA>>")
find_program(NGINX_PROGRAM nginx PATHS /usr/sbin /usr/local/sbin)
target_compile_definitions(evloom_test_support PRIVATE NGINX_PROGRAM="${NGINX_PROGRAM}")

# Makes every suite that is parameterised over the backends run on this plugin target too. The
# plugin's file is named for its backend.
function(evloom_test_on_plugin target)
  add_dependencies(evloom_test_support ${target})
  set_property(TARGET evloom_test_support APPEND PROPERTY TESTED_PLUGINS
               "\"$<TARGET_FILE:${target}>\"")
endfunction()

get_property(plugins TARGET evloom_plugins PROPERTY MANUALLY_ADDED_DEPENDENCIES)
foreach(plugin IN LISTS plugins)
  evloom_test_on_plugin(${plugin})
endforeach()
