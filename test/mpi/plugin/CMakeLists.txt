# How the plugin behaves as Open MPI's guest.
ibring_mpi_program(ibring-lifecycle-test lifecycle.cpp)
ibring_mpi_test(unloads BEDS model ucx SOAK rxe PROGRAM ibring-lifecycle-test RUN --unloads)
ibring_mpi_test(unloads_with_hooks BEDS model ucx PROGRAM ibring-lifecycle-test RUN --unloads
  SET cache=hooks EXPECT "each cache is hooks")
ibring_mpi_test(tool_precedes_mpi BEDS ucx PROGRAM ibring-lifecycle-test RUN --tool-precedes-mpi)
ibring_mpi_test(tool_follows_mpi BEDS ucx PROGRAM ibring-lifecycle-test RUN --tool-follows-mpi)

ibring_mpi_program(ibring-plugin-test protocol_choice.cpp)
set(choice PROGRAM ibring-plugin-test SET eager_limit=4k burst_limit=32k)
ibring_mpi_test(burst_limit BEDS model ${choice} RUN copy_then_read)
ibring_mpi_test(burst_limit_without_leave_pinned BEDS model ${choice} RUN copy_then_read MCA mpi_leave_pinned=0)
ibring_mpi_test(burst_limit_when_writing BEDS ucx ${choice} rendezvous=write RUN burst_then_write)
ibring_mpi_test(smallest_eager_limit BEDS ucx RUN small_sizes large_sizes=65536 datatypes SET eager_limit=256)

ibring_mpi_test(error_printed_once BEDS ucx RANKS 4 FAILS RUN all_to_all
  SET chunk_size=12x
  SAYS_ONCE "error.*'12x'")
ibring_mpi_test(error_on_one_rank BEDS ucx RANKS 4 FAILS RUN all_to_all
  LAST_RANK_SET chunk_size=12x
  SAYS_ONCE "error.*rank 3.*'12x'")
ibring_mpi_test(misspelt_parameter BEDS ucx RUN all_to_all
  SET ringsize=4k
  SAYS_ONCE "warning.*btl_ibring_ringsize.*\\s+.*btl_ibring_ring_size")

set(not_named REPORTS 0 MCA btl=^tcp,uct,openib,ofi,usnic)
ibring_mpi_test(bad_parameter_when_not_named BEDS ucx RUN all_to_all ${not_named}
  SET chunk_size=12x
  SAYS_ONCE "warning.*'12x'.*goes on without ibring")

ibring_mpi_program(ibring-other-series-test other_series.cpp)
set_target_properties(ibring-other-series-test PROPERTIES ENABLE_EXPORTS ON)
ibring_mpi_test(other_series BEDS ucx PROGRAM ibring-other-series-test RUN shared_memory ${not_named}
  SAYS_ONCE "warning.*built for Open MPI [456][.][01].*Open MPI 3[.]1[.]6")

ibring_mpi_program(ibring-other-layout-test other_layout.cpp)
target_link_libraries(ibring-other-layout-test PRIVATE ibring_opal ibring_common)
set(other_layout BEDS ucx PROGRAM ibring-other-layout-test RUN shared_memory ${not_named} MPIRUN -x)
ibring_mpi_test(debug_build ${other_layout} LARGER_CLASS=opal_object_t_class
  SAYS_ONCE "warning.*built for Open MPI .* without --enable-debug")
ibring_mpi_test(other_convertor ${other_layout} LARGER_CLASS=opal_convertor_t_class
  SAYS_ONCE "warning.*built for Open MPI (4.1 without CUDA support|[56].0, .* other sizes)")

ibring_mpi_program(ibring-other-wire-test other_wire_version.cpp)
pkg_check_modules(TEST_PMIX REQUIRED pmix)
target_include_directories(ibring-other-wire-test SYSTEM PRIVATE ${TEST_PMIX_INCLUDE_DIRS})
set_target_properties(ibring-other-wire-test PROPERTIES ENABLE_EXPORTS ON)
ibring_mpi_test(wire_version BEDS model ucx PROGRAM ibring-other-wire-test FAILS RUN first_contact
  SAYS "error.*version")

add_test(NAME configure_without_headers
  COMMAND ${CMAKE_COMMAND} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/no-headers -DSOURCE=${PROJECT_SOURCE_DIR}
    -DGENERATOR=${CMAKE_GENERATOR} -P ${CMAKE_CURRENT_SOURCE_DIR}/WithoutHeaders.cmake)
set_tests_properties(configure_without_headers PROPERTIES LABELS unit)

if(TEST_MPI_VERSION VERSION_GREATER_EQUAL 5)
  # Only another host can be left with the address from an earlier session.
  ibring_mpi_test(later_sessions CORE BEDS model SOAK hosts HOSTS 2 RANKS 4
    PROGRAM ibring-sessions-test REPORTS 12)

  # Only Open MPI 5 can be configured with C11 atomics. This makes its headers look as if it had been.
  file(READ ${IBRING_OPAL_CONFIG} text)
  string(REGEX REPLACE "(#define OPAL_USE_(GCC_BUILTIN|ASM)_ATOMICS) 1" "\\1 0" text "${text}")
  string(REGEX REPLACE "(#define OPAL_USE_C11_ATOMICS) 0" "\\1 1" text "${text}")
  file(GENERATE OUTPUT c11/opal_config.h CONTENT "${text}")
  ibring_test(c11-atomics-test LABEL unit core SOURCES c11_layout.c c11_atomics_test.cpp
    LIBRARIES ibring_opal ibring_config)
  target_include_directories(c11-atomics-test SYSTEM BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/c11)
endif()
