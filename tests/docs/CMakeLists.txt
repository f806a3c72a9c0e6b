add_test(NAME Docs.CodeCompilesAndLinksLeadSomewhere
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${CMAKE_CXX_COMPILER}
                 "-I$<JOIN:$<TARGET_PROPERTY:evloom_http_client,INCLUDE_DIRECTORIES>,;-I>"
         COMMAND_EXPAND_LISTS
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
