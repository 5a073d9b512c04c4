# Configures against an Open MPI that was installed without --with-devel-headers.
file(REMOVE_RECURSE ${SCRATCH})
file(WRITE ${SCRATCH}/include/mpi.h "")
file(WRITE ${SCRATCH}/ompi-c.pc
  "prefix=${SCRATCH}\nName: Open MPI\nDescription: A site's own\nVersion: 5.0.9\nCflags: -I${SCRATCH}/include\n")
file(WRITE ${SCRATCH}/CMakeLists.txt "cmake_minimum_required(VERSION 3.22)\nproject(probe NONE)\n"
  "find_package(PkgConfig)\ninclude(\"${SOURCE}/cmake/OpenMpi.cmake\")\n")

set(ENV{PKG_CONFIG_PATH} ${SCRATCH})
execute_process(COMMAND ${CMAKE_COMMAND} -S ${SCRATCH} -B ${SCRATCH}/build -G ${GENERATOR}
  RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
if(status EQUAL 0 OR NOT output MATCHES "5\\.0\\.9.*--with-devel-headers")
  message(FATAL_ERROR "CMake did not refuse, and say how to get the headers:\n${output}")
endif()
