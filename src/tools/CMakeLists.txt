find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(TOOLS_MPI REQUIRED IMPORTED_TARGET ompi-c)

# Nothing is timed in these, and their template libraries compile far faster without optimisation.
set_source_files_properties(bench/plan.cpp bench/data_report.cpp bench/table_report.cpp
  info/json_report.cpp info/main.cpp info/text_report.cpp
  PROPERTIES COMPILE_OPTIONS -O0)

# The parts that need no MPI job, for the unit tests too.
add_library(ibring_bench STATIC
  bench/data_report.cpp bench/payload.cpp bench/plan.cpp bench/result.cpp bench/table_report.cpp)
target_link_libraries(ibring_bench PUBLIC ibring_config PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(ibring-bench
  bench/exchange.cpp bench/instructions.cpp bench/layout.cpp bench/main.cpp bench/measure.cpp bench/messages.cpp
  bench/probe.cpp bench/windows.cpp)
target_compile_definitions(ibring-bench PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(ibring-bench PRIVATE ibring_bench PkgConfig::TOOLS_MPI)

add_library(ibring_info STATIC info/findings.cpp info/json_report.cpp info/open_mpi.cpp info/text_report.cpp
  info/trial.cpp)
target_link_libraries(ibring_info PUBLIC ibring_verbs ibring_engine PRIVATE nlohmann_json::nlohmann_json)

add_executable(ibring-info info/main.cpp)
target_link_libraries(ibring-info PRIVATE ibring_info CLI11::CLI11)

add_library(ibring_port_counters STATIC port_counters.cpp)
target_link_libraries(ibring_port_counters PUBLIC ibring_common)

add_subdirectory(check)
add_subdirectory(status)
