pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.1)

add_library(ibring_topology STATIC topology.cpp)
target_link_libraries(ibring_topology PUBLIC ibring_common PRIVATE PkgConfig::hwloc)
