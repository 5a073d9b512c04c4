find_package(GTest REQUIRED)

# ibring_test(NAME LABEL label SOURCES file... LIBRARIES target... [PORTS statement...]): a GoogleTest program
# that CTest runs. With PORTS, it runs on those modelled adapters (docs/model.md).
function(ibring_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" LABEL "SOURCES;LIBRARIES;PORTS")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/test)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0) # Tests spend their time in the libraries; compile quickly.
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
  if(arg_PORTS)
    list(TRANSFORM arg_PORTS PREPEND --port=)
    add_dependencies(${name} ibring-model)
    add_test(NAME ${name} COMMAND ibring-model ${arg_PORTS} $<TARGET_FILE:${name}>)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT ASAN_OPTIONS=verify_asan_link_order=0)
  else()
    add_test(NAME ${name} COMMAND ${name})
  endif()
  set_tests_properties(${name} PROPERTIES LABELS ${arg_LABEL} TIMEOUT 300)
  add_dependencies(${arg_LABEL}-tests ${name})
endfunction()

add_custom_target(unit-tests)
add_custom_target(sim-tests)

foreach(kind unit sim fuzz mpi install beds)
  add_subdirectory(${kind})
endforeach()
