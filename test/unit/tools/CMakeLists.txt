ibring_test(tools-test LABEL unit SOURCES bench_test.cpp open_mpi_test.cpp LIBRARIES ibring_bench ibring_info)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME bench-script-test COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/bench_script_test.py)
set_tests_properties(bench-script-test PROPERTIES LABELS unit ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/scripts)

ibring_test(fabric-tools-test LABEL unit SOURCES check_test.cpp status_test.cpp
  LIBRARIES ibring_check ibring_config ibring_status_view)
