foreach(name launcher packages)
  add_test(NAME install.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${PROJECT_BINARY_DIR})
  set_tests_properties(install.${name} PROPERTIES LABELS install TIMEOUT 900 RUN_SERIAL ON)
endforeach()
