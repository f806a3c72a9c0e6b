# libevloom is the core plus the loader.
add_library(evloom SHARED)
add_library(evloom::evloom ALIAS evloom)
target_sources(evloom PRIVATE $<TARGET_OBJECTS:evloom_core>)
target_include_directories(evloom
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>
         $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_features(evloom PUBLIC cxx_std_20)
target_link_libraries(evloom PRIVATE Boost::headers Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(evloom PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
