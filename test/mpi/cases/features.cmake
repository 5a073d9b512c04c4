# Threads, one-sided communication and dynamic processes.
set(threaded --threads threads_flood threads_large threads_one_sided)
ibring_mpi_test(threads CORE THREADS BEDS ${one_host} RUN ${threaded} MCA mpi_yield_when_idle=1)
ibring_mpi_test(threads_rdmacm SOAK rxe RUN ${threaded} SET connector=rdmacm MCA mpi_yield_when_idle=1
  EXPECT "each connector is rdmacm")
# No link is opened twice. A rank may have a fourth, to itself, by which it sheds receive buffers.
ibring_mpi_test(threads_first_sends THREADS BEDS ${one_host} RANKS 4 RUN --threads threads_flood=10
  EXPECT "each connections >= 3" "each connections <= 4" "each connections == links_peak")

set(one_sided put_and_get requests_and_flushes accumulate accumulate_one fetch_and_op compare_and_swap)
ibring_mpi_test(one_sided CORE BEDS model ucx siw SOAK rxe RUN ${one_sided} EXPECT "each puts > 0" "each gets > 0")

# Ranks of one host lock a window with the CPU's atomics, so only two hosts use ibring's.
# The device does them only where there is one rail, and the guests have two.
set(atomics RANKS 4 RUN sleeping_target fetch_and_op=20 compare_and_swap=5 accumulate accumulate_one
  EXPECT "each atomics >= 20" "each message_atomics == 0")
ibring_mpi_test(one_sided_between_hosts CORE BEDS model HOSTS 2 ${atomics})
ibring_mpi_test(one_sided_between_hosts SOAK hosts ${atomics} SET if_include=rxe0)
ibring_mpi_test(one_sided_modes CORE THREADS BEDS model SOAK hosts HOSTS 2
  RUN put_and_get requests_and_flushes sleeping_target
  EXPECT "each puts > 0" "each gets > 0" "each atomics+message_atomics > 0")
ibring_mpi_test(one_sided_without_atomics BEDS model HOSTS 2 PORTS no_atomics
  RUN fetch_and_op=20 compare_and_swap=5 accumulate accumulate_one
  EXPECT "each atomics == 0" "each message_atomics >= 20")

ibring_mpi_test(stopped_target BEDS model HOSTS 2 RUN stopped_target EXPECT "rank0 puts >= 2" "rank0 gets >= 2")

ibring_mpi_test(spawn CORE BEDS ${one_host} RUN spawn REPORTS 4
  SAYS "passed spawned" EXPECT "each ring_sends > 0" "each gets > 0")
ibring_mpi_test(connect_and_accept BEDS model ucx RANKS 1 RUN connect_and_accept REPORTS 3
  SAYS "passed server" "passed client" EXPECT "sum gets > 0")
