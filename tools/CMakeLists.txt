add_subdirectory(evinfo)
add_subdirectory(evrun)
