add_library(ibring_status STATIC listener.cpp rank_report.cpp)
target_link_libraries(ibring_status PUBLIC ibring_common)
