ibring_test(verbs-test LABEL unit SOURCES addressing_test.cpp handshake_test.cpp LIBRARIES ibring_verbs_logic)

# The fabric on real verbs, in the guest that the mpirun tests use.
add_executable(verbs-device-test device_test.cpp)
target_link_libraries(verbs-device-test PRIVATE ibring_verbs GTest::gmock GTest::gtest_main)
target_compile_options(verbs-device-test PRIVATE -O0)
set_target_properties(verbs-device-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
add_test(NAME rxe.verbs_fabric
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/guest exec ${PROJECT_BINARY_DIR}/test/guest --timeout 200 --
          $<TARGET_FILE:verbs-device-test>)
set_tests_properties(rxe.verbs_fabric PROPERTIES LABELS rxe FIXTURES_REQUIRED guest RUN_SERIAL ON)

# These files share names, so they cannot be linted as one.
set_target_properties(verbs-test PROPERTIES UNITY_BUILD OFF)
