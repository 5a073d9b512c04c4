# These compile far faster as one file, with little optimisation, and with none for the template libraries.
add_library(ibring_check STATIC judgement.cpp json.cpp schedule.cpp svg_report.cpp table_report.cpp tuning.cpp)
target_link_libraries(ibring_check PUBLIC ibring_port_counters PRIVATE nlohmann_json::nlohmann_json)

add_executable(ibring-check conductor.cpp main.cpp member.cpp options.cpp prober.cpp team.cpp traits.cpp)
target_compile_definitions(ibring-check PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(ibring-check PRIVATE ibring_check ibring_info ibring_bench CLI11::CLI11 PkgConfig::TOOLS_MPI)

set_target_properties(ibring_check ibring-check PROPERTIES UNITY_BUILD ON)
set_source_files_properties(json.cpp options.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_compile_options(ibring_check PRIVATE -O1)
target_compile_options(ibring-check PRIVATE -O1)
