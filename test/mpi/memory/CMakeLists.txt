ibring_mpi_program(ibring-memory-test changed_pages.cpp deaf_watch.cpp footprint.cpp main.cpp)
target_link_libraries(ibring-memory-test PRIVATE page_changes)
set_target_properties(ibring-memory-test PROPERTIES ENABLE_EXPORTS ON)
set_source_files_properties(deaf_watch.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set(program PROGRAM ibring-memory-test)
# Lets short buffers, which are quick in a guest, take the paths of long ones.
set(short_buffers eager_limit=8k burst_limit=16k chunk_size=64k)

# The guest's kernel is older than most hosts', and never refuses userfaultfd.
ibring_mpi_test(kernel_watch BEDS rxe
  COMMAND setpriv --reuid=65534 $<TARGET_FILE:memory-test> --gtest_filter=Kernel*-*StopsBefore*:*Guard*:*Harm*Seldom*/1:*Harm*Heap*/1
  SAYS "PASSED" NEVER_SAYS "SKIPPED")
add_dependencies(mpi-tests memory-test)

ibring_mpi_test(changed_pages BEDS rxe CORE ${program} MEMLOCK 65536
  RUN changed_pages changed_pages=163840 partial_release read_only fork_in_flight
  SET ${short_buffers} EXPECT "each cache is userfaultfd")
ibring_mpi_test(changed_pages_uncaught BEDS rxe ${program} RUN stale_pages
  SET ${short_buffers} cache_entries=1)
ibring_mpi_test(changed_pages_by_hooks BEDS rxe ${program} RUN hooked_pages
  SET ${short_buffers} cache=hooks EXPECT "each cache is hooks")
if(TARGET ibring_ucx)
  ibring_mpi_test(changed_pages_under_foreign_hooks BEDS rxe ${program} RUN foreign_hooks
    SET ${short_buffers})
endif()

ibring_mpi_test(pinned_2_ranks BEDS rxe CORE ${program} MEMLOCK 16384
  RUN pinned_after_small_messages=2048 alloc_mem
  SAYS "error.*MPI_Alloc_mem of 64m.*is needed" MAY_SAY "warning.*not pinned")
ibring_mpi_test(pinned_8_ranks SOAK rxe ${program} RANKS 8 RUN pinned_after_small_messages=4096)

ibring_mpi_test(memlock_64k BEDS model SOAK rxe MEMLOCK 64 FAILS RUN exchange=256 SAYS "error.*[0-9]+.*ulimit -l")
foreach(kib 1024 8192)
  math(EXPR bytes "${kib} * 1024")
  ibring_mpi_test(memlock_${kib}k SOAK rxe MEMLOCK ${kib} RUN exchange=256 TIMEOUT 240
    EXPECT "each pinned_peak <= ${bytes}")
endforeach()

# Seconds of work, but the ranks move in step, so a busy machine stretches it tenfold.
ibring_mpi_test(levelling BEDS ucx ${program} RUN distinct_buffers=20000 all_to_all_rounds=10000
  SET ${short_buffers} cache_entries=16)
ibring_mpi_test(levelling SOAK rxe ${program} RUN distinct_buffers=1000 all_to_all_rounds=1000
  SET ${short_buffers} cache_entries=16)

# This one boots a guest of its own.
add_test(NAME rxe.numa COMMAND ${PROJECT_SOURCE_DIR}/scripts/guest run --numa --timeout 120 --
  ${CMAKE_CURRENT_SOURCE_DIR}/numa.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ibring-run $<TARGET_FILE:ibring-memory-test>)
set_tests_properties(rxe.numa PROPERTIES LABELS soak RUN_SERIAL ON)
