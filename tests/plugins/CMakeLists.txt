evloom_add_test(plugins_test SOURCES kernel_quirks_test.cpp LIBRARIES ${CMAKE_DL_LIBS})
