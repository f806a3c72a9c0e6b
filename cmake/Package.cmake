# What lets other builds find an installed evloom: a CMake package and a pkg-config file. Both still
# work after the tree is moved. A library joins the package with install(TARGETS ... EXPORT evloom).

include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/evloom)
install(EXPORT evloom NAMESPACE evloom:: FILE evloom-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(evloom-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/evloom-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH libdir_to_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/evloom.pc.in evloom.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/evloom.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
