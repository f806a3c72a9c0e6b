foreach(route find_package pkg_config deb fetch_content missing_dependencies exports)
  add_test(NAME Install.${route}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/route ${route} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  set_tests_properties(Install.${route} PROPERTIES
    LABELS install TIMEOUT 900 SKIP_RETURN_CODE 77
    ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CC=${CMAKE_C_COMPILER};LIBDIR=${CMAKE_INSTALL_LIBDIR};SANITIZE=${EVLOOM_SANITIZE}")
endforeach()
# It takes longest, so it starts first.
set_tests_properties(Install.fetch_content PROPERTIES COST 1000)
