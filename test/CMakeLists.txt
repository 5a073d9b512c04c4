find_package(GTest REQUIRED)

# These checks on the tests' own pointers would take a third of their compilation. The libraries keep them.
if(IBRING_SANITIZE STREQUAL "address" AND NOT IBRING_FUZZ)
  add_compile_options(-fno-sanitize=null,alignment,pointer-overflow,vptr,object-size)
endif()

# ibring_test(NAME LABEL label SOURCES file... LIBRARIES target... [PORTS statement...]): a GoogleTest program
# that CTest runs. With PORTS, it runs on those modelled adapters (docs/model.md). A test may have several labels,
# and one whose name ends in "threads" has that label too.
function(ibring_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LABEL;SOURCES;LIBRARIES;PORTS")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/test)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0) # Tests spend their time in the libraries; compile quickly.
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
  if(arg_PORTS)
    list(TRANSFORM arg_PORTS PREPEND --port=)
    add_dependencies(${name} ibring-model)
    add_test(NAME ${name} COMMAND ibring-model ${arg_PORTS} $<TARGET_FILE:${name}>)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT
      "ASAN_OPTIONS=verify_asan_link_order=0;TSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/test/model/tsan.supp")
  else()
    add_test(NAME ${name} COMMAND ${name})
  endif()
  if(name MATCHES "threads$")
    list(APPEND arg_LABEL threads)
  endif()
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABEL}" TIMEOUT 300)
  foreach(label IN LISTS arg_LABEL)
    add_dependencies(${label}-tests ${name})
  endforeach()
endfunction()

# What the tests of each label need built.
foreach(label unit sim core threads)
  add_custom_target(${label}-tests)
endforeach()

foreach(kind unit sim fuzz mpi install beds)
  add_subdirectory(${kind})
endforeach()
