ibring_mpi_program(ibring-host-test shared_host.cpp)
set(program PROGRAM ibring-host-test)

ibring_mpi_test(roots_in_turn BEDS model RANKS 8 ${program} RUN roots_in_turn
  EXPECT "sum pool_chunks_passed > 0" "each pool_chunks_granted == pool_chunks_asked")
ibring_mpi_test(roots_of_many_senders SOAK model HOSTS 4 RANKS 32 ${program} RUN roots_of_many_senders TIMEOUT 300
  EXPECT "rank7 pool_chunks_passed > 4")

# A share is 16 MiB, and the six windows of a host take 66.
set(window HOSTS 2 RANKS 12 ${program} RUN allocated_window=11 SET host_pinned_limit=96m)
ibring_mpi_test(borrowed_window BEDS model ${window}
  EXPECT "each pinned_limit == 16777216" "each host_ranks == 6" "rank0 pinned_peak > 67108864"
    "rank6 pinned_peak > 67108864" "each host_pinned_peak <= 100663296")
ibring_mpi_test(borrowing_within_memlock SOAK model ${window} MEMLOCK 32768
  SAYS "warning.*window.*cannot be pinned.*the limit is 32m" EXPECT "each pinned_peak <= 33554432")

ibring_mpi_test(no_shared_memory BEDS model RANKS 3 ${program} RUN without_space
  MPIRUN -x IBRING_TEST_FORBID_FALLOCATE=1
  SAYS_ONCE "note.*/dev/shm cannot be used.*private free lists"
  EXPECT "each host_ranks == 0" "sum list_chunks_granted > 0")
