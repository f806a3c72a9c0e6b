evloom_add_test(examples_test SOURCES examples_test.cpp)
add_dependencies(examples_test evloom_examples)
target_compile_definitions(examples_test PRIVATE
  EVLOOM_EXAMPLES="$<TARGET_FILE_DIR:example_signal>")

# A sanitizer makes each cycle slow, and finds a leak in a single one.
set(module_cycles 1000)
if(EVLOOM_SANITIZE)
  set(module_cycles 50)
endif()
target_compile_definitions(examples_test PRIVATE EVLOOM_MODULE_CYCLES="${module_cycles}")
if(EVLOOM_SANITIZE MATCHES "undefined")
  target_compile_definitions(examples_test PRIVATE EVLOOM_TESTED_WITH_UBSAN)
endif()
