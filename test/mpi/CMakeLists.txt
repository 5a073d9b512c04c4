include(Harness.cmake)

ibring_mpi_program(ibring-mpi-test
  scenarios/container.cpp scenarios/direct_sends.cpp scenarios/dynamic.cpp scenarios/fabrics.cpp scenarios/floods.cpp
  scenarios/messages.cpp
  scenarios/one_sided.cpp scenarios/outages.cpp scenarios/paths.cpp scenarios/stopped_target.cpp
  scenarios/threads.cpp)

# Emulated jobs are slow. CI runs one only for what needs the kernel, and scripts/soak runs the rest.
set(one_host model ucx SOAK rxe siw)

include(cases/traffic.cmake)
include(cases/features.cmake)
include(cases/bad_input.cmake)
include(cases/outages.cmake)
include(cases/adapters.cmake)
if(TEST_MPI_VERSION VERSION_GREATER_EQUAL 5)
  include(cases/open_mpi_5.cmake)
endif()

foreach(folder away host memory open_mpi plugin tools)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
