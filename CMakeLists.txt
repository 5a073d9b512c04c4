cmake_minimum_required(VERSION 3.22)
project(ibring VERSION 0.2.0 DESCRIPTION "An RDMA transport for Open MPI" LANGUAGES C CXX)

option(BUILD_TESTING "Build the tests" ON)
option(IBRING_WITH_UCX "Build the UCX fabric when UCX is installed" ON)
option(IBRING_WERROR "Treat warnings as errors" OFF)
option(IBRING_FUZZ "Build the libFuzzer targets (needs Clang)" OFF)
set(IBRING_SANITIZE "" CACHE STRING "address (with undefined behaviour) or thread")

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Release.cmake)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

# The build tree is laid out like an installed prefix, so ibring-run works in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ibring)

foreach(layer common status config topology memory fabric/verbs fabric/ucx engine mca tools)
  add_subdirectory(src/${layer})
endforeach()
include(cmake/Packaging.cmake OPTIONAL)

add_subdirectory(test/model EXCLUDE_FROM_ALL) # scripts/run --model needs no other test.
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(test)
endif()
