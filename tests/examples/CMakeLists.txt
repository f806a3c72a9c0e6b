evloom_add_test(examples_test SOURCES examples_test.cpp)
add_dependencies(examples_test evloom_examples)
target_compile_definitions(examples_test PRIVATE
  EVLOOM_EXAMPLES="$<TARGET_FILE_DIR:example_http_server>")
