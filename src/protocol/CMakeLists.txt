find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

add_library(ibring_protocol STATIC card.cpp digest.cpp rail_pools.cpp trace.cpp)
target_include_directories(ibring_protocol SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(ibring_protocol PUBLIC ibring_common ibring_memory)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(ibring_protocol PRIVATE digest_avx2.cpp)
  set_source_files_properties(digest_avx2.cpp PROPERTIES COMPILE_OPTIONS "-O3;-mavx2")
  set_source_files_properties(digest.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-tree-vectorize")
endif()
