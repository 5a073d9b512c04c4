ibring_test(verbs-test LABEL unit SOURCES addressing_test.cpp handshake_test.cpp LIBRARIES ibring_verbs_logic)

# The fabric itself. One program holds the tests for the model and those for the guest.
add_executable(verbs-device-test device_test.cpp kernel_test.cpp model_test.cpp)
target_include_directories(verbs-device-test PRIVATE ${PROJECT_SOURCE_DIR}/test)
target_link_libraries(verbs-device-test PRIVATE ibring_verbs GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_options(verbs-device-test PRIVATE -O0)
set_target_properties(verbs-device-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
add_dependencies(verbs-device-test ibring-model)
add_dependencies(unit-tests verbs-device-test)

set(program $<TARGET_FILE:verbs-device-test>)
add_test(NAME model.verbs_fabric
  COMMAND ibring-model --port=model1 "--port=model2 driver=mana vendor=0x1414 ignores_inline max_message=0"
          ${program} --gtest_filter=Model.*:*/model*)
add_test(NAME model.verbs_fabric_limited
  COMMAND ibring-model --port=model1 --memlock=1024 ${program} --gtest_filter=ModelAtOneMebibyte.*)
set_tests_properties(model.verbs_fabric model.verbs_fabric_limited PROPERTIES
  LABELS unit TIMEOUT 300 ENVIRONMENT ASAN_OPTIONS=verify_asan_link_order=0)
add_test(NAME rxe.verbs_fabric
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/guest exec ${PROJECT_BINARY_DIR}/test/guest --timeout 200 --
          ${program} --gtest_filter=-Model*:*/model*)
set_tests_properties(rxe.verbs_fabric PROPERTIES LABELS rxe FIXTURES_REQUIRED guest RUN_SERIAL ON)
