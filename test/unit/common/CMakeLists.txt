ibring_test(common-test LABEL unit SOURCES device_table_test.cpp manual_test.cpp parameters_test.cpp
  LIBRARIES ibring_config)
target_compile_definitions(common-test PRIVATE IBRING_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
