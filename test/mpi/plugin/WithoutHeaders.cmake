# Configures against Open MPIs that ibring cannot be built for as they are.
file(REMOVE_RECURSE ${SCRATCH})
file(WRITE ${SCRATCH}/include/mpi.h "")
file(WRITE ${SCRATCH}/ompi-c.pc
  "prefix=${SCRATCH}\nName: Open MPI\nDescription: A site's own\nVersion: 5.0.9\nCflags: -I${SCRATCH}/include\n")
file(WRITE ${SCRATCH}/CMakeLists.txt "cmake_minimum_required(VERSION 3.22)\nproject(probe NONE)\n"
  "find_package(PkgConfig)\ninclude(\"${SOURCE}/cmake/OpenMpi.cmake\")\n")
set(ENV{PKG_CONFIG_PATH} ${SCRATCH})

function(expect_refusal pattern)
  execute_process(COMMAND ${CMAKE_COMMAND} -S ${SCRATCH} -B ${SCRATCH}/build -G ${GENERATOR}
    RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(status EQUAL 0 OR NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "CMake did not refuse with /${pattern}/:\n${output}")
  endif()
endfunction()

expect_refusal("5\\.0\\.9.*scripts/build-for-mpirun")

file(WRITE ${SCRATCH}/include/openmpi/opal/mca/btl/btl.h "")
file(WRITE ${SCRATCH}/include/openmpi/opal_config.h "#define OPAL_HAVE_DL_SUPPORT 0\n")
expect_refusal("5\\.0\\.9.*--disable-dlopen")
