pkg_check_modules(MODEL_TEST_VERBS REQUIRED IMPORTED_TARGET libibverbs)
ibring_test(model-test LABEL unit PORTS model1 SOURCES model_test.cpp
  LIBRARIES ibring_common PkgConfig::MODEL_TEST_VERBS ${CMAKE_DL_LIBS})
