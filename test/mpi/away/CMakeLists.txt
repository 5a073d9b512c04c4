# Ranks that are outside MPI, and jobs with many peers.
ibring_mpi_program(ibring-away-test away.cpp many_peers.cpp)
set(program PROGRAM ibring-away-test)

ibring_mpi_test(away CORE THREADS BEDS model ucx siw SOAK rxe ${program}
  RUN acks_wait_for_receiver fresh_buffers_leave held_isends get_behind_messages unreceived=warm
  SET peer_timeout=600
  EXPECT "each thread_takeovers > 0" "sum thread_requests > 0" "each link_failures == 0")
ibring_mpi_test(sends_start_receives CORE BEDS model ucx ${program} RUN sends_start_receives)
ibring_mpi_test(fresh_buffers_at_first_contact BEDS model ucx ${program} RUN fresh_buffers_leave
  EXPECT "rank0 thread_requests > 0")
ibring_mpi_test(unreceived BEDS model ucx SOAK rxe siw ${program} RUN unreceived SET peer_timeout=600)
ibring_mpi_test(disconnect_hang BEDS model ucx SOAK rxe siw ${program} RANKS 1 REPORTS 2 RUN disconnect_hang
  EXPECT "each queue_sends > 0")
ibring_mpi_test(disconnect_hang_large BEDS model SOAK ucx siw ${program} RANKS 1 REPORTS 2
  RUN disconnect_hang=1000000 EXPECT "sum gets == 32")
ibring_mpi_test(freed_stays_pinned BEDS model rxe ${program} RUN freed_stays_pinned
  EXPECT "each cache_invalidations >= 12")
ibring_mpi_test(idle_threads SOAK model ucx ${program} ALONE RUN idle_threads=10 EXPECT "each ring_sends > 0")

ibring_mpi_test(lock_behind_sends BEDS model HOSTS 2 RANKS 14 ${program} RUN lock_behind_sends
  EXPECT "rank13 atomics > 0" "rank0 queue_receives >= 70")
ibring_mpi_test(lock_behind_sends_on_links BEDS model HOSTS 2 RANKS 4 PORTS no_atomics no_srq ${program}
  RUN lock_behind_sends lock_while_all_sleep SET link_threshold=0
  EXPECT "rank3 message_atomics > 0" "rank0 thread_requests > 0")

ibring_mpi_test(first_message BEDS model HOSTS 2 ${program} RUN first_message EXPECT "each connections == 0")
ibring_mpi_test(bounded_links CORE BEDS model SOAK siw HOSTS 3 RANKS 12 ${program}
  RUN every_pair=24 every_pair=9000 every_pair=600000 windows_on_closed_links
  SET max_links=4 TIMEOUT 600
  EXPECT "each links_peak <= 4" "each links_closed > 0" "each gets >= 11" "each link_failures == 0")
ibring_mpi_test(occasional_messages SOAK model HOSTS 4 RANKS 48 ${program} RUN every_pair
  EXPECT "each connections == 0" "each datagram_sends >= 36")
ibring_mpi_test(datagrams_with_loss BEDS hosts
  BEFORE "tc qdisc add dev rail0 root netem loss 1% limit 100000"
  AFTER "tc qdisc del dev rail0 root"
  RUN small_sizes SET if_include=rxe0 link_threshold=1000000 TIMEOUT 300
  EXPECT "each connections == 0" "sum datagrams_resent > 0" "each datagram_sends > 500")
ibring_mpi_test(spawn_leak BEDS model ${program} RANKS 1 REPORTS 7 RUN spawn_leak=4)
ibring_mpi_test(spawn_leak_200 SOAK model ${program} RANKS 1 REPORTS 203 RUN spawn_leak=200 TIMEOUT 600)
