add_subdirectory(contract)
add_subdirectory(evinfo)
add_subdirectory(evrun)
