add_subdirectory(evinfo)
