find_package(Boost 1.66 CONFIG REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

set(wire ${PROJECT_SOURCE_DIR}/src/wire)
add_library(ibring_digest STATIC ${wire}/digest.cpp)
target_include_directories(ibring_digest SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(ibring_digest PUBLIC ibring_common)
set_target_properties(ibring_digest PROPERTIES UNITY_BUILD OFF)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(ibring_digest PRIVATE ${wire}/digest_avx2.cpp)
  set_source_files_properties(${wire}/digest_avx2.cpp PROPERTIES COMPILE_OPTIONS "-O3;-mavx2")
  set_source_files_properties(${wire}/digest.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-tree-vectorize")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp ${PROJECT_SOURCE_DIR}/src/protocol/*.cpp)

# Always as one file: the parts are small, and calls between them are then inlined.
function(ibring_engine_library name)
  add_library(${name} STATIC ${sources} ${wire}/card.cpp ${wire}/trace.cpp)
  target_link_libraries(${name} PUBLIC ibring_digest ibring_memory Boost::headers)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# The tests and the simulator link the second, which has its assertions.
ibring_engine_library(ibring_engine)
if(IBRING_SANITIZE)
  target_compile_options(ibring_engine PUBLIC -UNDEBUG)
  add_library(ibring_engine_checked ALIAS ibring_engine)
elseif(BUILD_TESTING)
  ibring_engine_library(ibring_engine_checked)
  target_compile_options(ibring_engine_checked PUBLIC -UNDEBUG PRIVATE -O1)
endif()
