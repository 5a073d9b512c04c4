if(IBRING_WITH_UCX)
  pkg_check_modules(UCX IMPORTED_TARGET GLOBAL ucx>=1.13)
endif()
if(NOT IBRING_WITH_UCX OR NOT UCX_FOUND)
  message(STATUS "Building without the UCX fabric")
  return()
endif()

add_library(ibring_ucx STATIC
  cross_memory.cpp fabric.cpp link.cpp link_queue.cpp log_capture.cpp process.cpp registrar.cpp
  reports.cpp transport_list.cpp wakeup.cpp wire.cpp worker.cpp)
target_link_libraries(ibring_ucx PUBLIC ibring_common PRIVATE PkgConfig::UCX)
