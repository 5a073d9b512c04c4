add_library(ibring_status_view STATIC json_report.cpp sample.cpp text_report.cpp verdict.cpp view.cpp)
target_link_libraries(ibring_status_view PUBLIC ibring_status ibring_port_counters PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(ibring_status_view PROPERTIES UNITY_BUILD ON)

add_executable(ibring-status main.cpp)
target_link_libraries(ibring-status PRIVATE ibring_status_view CLI11::CLI11)

# Nothing here is timed, and template libraries compile far faster without optimisation.
target_compile_options(ibring_status_view PRIVATE -O0)
target_compile_options(ibring-status PRIVATE -O0)
