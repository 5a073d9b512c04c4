# Point-to-point traffic. Starting a job costs more than most scenarios, so each runs many scenarios.
set(sizes small_sizes medium_sizes large_sizes)
set(tiny ring_size=1k ring_threshold=2 receive_window=2 receive_buffers_max=4 send_buffers_max=2
  send_depth=16 cq_size=128)
set(through_rings "each ring_sends > 0" "each queue_sends > 0")

ibring_mpi_test(messages CORE BEDS model ucx siw SOAK rxe
  RUN ${sizes} datatypes remapped read_only passing_a_read one_way_stream two_way_flood
    burst_then_finalize
  EXPECT ${through_rings} "each gets > 0" "each pipeline_chunks > 0" "sum credit_updates > 0"
    "each link_failures == 0")

set(short_sends RUN short_sends_keep_order short_datatypes short_sends_by_communicator)
if(TEST_MPI_VERSION VERSION_LESS 6)
  ibring_mpi_test(direct_sends CORE BEDS model HOSTS 2 RANKS 4 ${short_sends} EXPECT "each direct_sends > 20000")
  ibring_mpi_test(direct_sends_monitored CORE BEDS model RUN short_datatypes
    MCA pml=ob1,monitoring pml_monitoring_enable=1 EXPECT "each direct_sends == 0")
endif()
ibring_mpi_test(direct_sends_off BEDS model ${short_sends} SET direct_sends=0 EXPECT "each direct_sends == 0")

ibring_mpi_test(messages_between_hosts BEDS model HOSTS 2 RANKS 4
  RUN ${sizes} all_to_all datatypes one_way_stream two_way_flood burst_then_finalize
  EXPECT ${through_rings} "each gets > 0" "each link_failures == 0")

# A round trip on the virtual wire is slow, so the byte-by-byte sweeps stay on one host.
ibring_mpi_test(messages CORE BEDS hosts
  RUN all_to_all large_sizes=262144 exchange=3 datatypes one_way_stream two_way_flood=200 burst_then_finalize
  EXPECT ${through_rings} "each gets > 0" "each pipeline_chunks > 0" "each link_failures == 0")

ibring_mpi_test(small_limits BEDS ${one_host}
  RUN small_sizes medium_sizes large_sizes=262144 datatypes bsend_then_finalize
  SET ring_size=4k eager_limit=4k burst_limit=0 chunk_size=32k pipeline_depth=2 max_transfer=4k
  EXPECT ${through_rings} "each pipeline_chunks > 100")

ibring_mpi_test(tiny_pools CORE THREADS BEDS ${one_host}
  RUN two_way_flood one_way_stream datatypes burst_then_finalize
  SET ${tiny}
  EXPECT ${through_rings} "each waited_sends > 0" "each link_failures == 0")

ibring_mpi_test(no_rings BEDS model ucx
  RUN two_way_flood one_way_stream bsend_then_finalize
  SET max_rings=0
  EXPECT "each ring_sends == 0")

ibring_mpi_test(many_senders CORE BEDS ${one_host} RANKS 4
  RUN sleeping_receiver any_source all_to_all
  SET max_rings=1 receive_buffers_max=16
  EXPECT "rank0 rings_granted > 2" "rank0 rings_recalled > 1" "rank0 ring_receives > 0"
    "rank0 queue_receives > 0" "sum waited_sends > 0" "each link_failures == 0")

ibring_mpi_test(paths BEDS ${one_host}
  RUN ring_ping_pong fresh_buffer reused_buffer)

ibring_mpi_test(write_rendezvous BEDS ${one_host}
  RUN large_sizes datatypes remapped read_only two_way_flood=100
  SET rendezvous=write
  EXPECT "each puts > 0" "each gets == 0")

ibring_mpi_test(lost_datagrams THREADS BEDS model HOSTS 2 RANKS 4
  PORTS "lose_first_datagrams=2 lose_datagrams=10 repeat_datagrams=10"
  RUN all_to_all two_way_flood=200
  EXPECT "each connector is ud" "model each lost_datagrams >= 2")

# A card without a capability, and one on which it is turned off. osc/rdma is in each run, since it asks the
# most of a card.
set(a_bit_of_everything small_sizes large_sizes=1048576 two_way_flood=200 put_and_get=static fetch_and_op)
ibring_mpi_test(without_ud BEDS rxe RUN ${a_bit_of_everything} SET disable=ud
  EXPECT "each connector is rdmacm")
set(capabilities srq inline atomics)
set(lacks no_srq max_inline=0 no_atomics)
set(uses shared_receives inline_requests atomics)
set(works BEDS model HOSTS 2 RUN ${a_bit_of_everything} EXPECT ${through_rings} "each link_failures == 0")
ibring_mpi_test(with_everything ${works}
  "model sum shared_receives > 0" "model sum inline_requests > 0" "model sum atomics > 0")
foreach(capability lack use IN ZIP_LISTS capabilities lacks uses)
  ibring_mpi_test(without_${capability} ${works} "model sum ${use} == 0" PORTS ${lack})
  ibring_mpi_test(disabled_${capability} ${works} "model sum ${use} == 0" SET disable=${capability})
endforeach()

# UCX's other ways of moving bytes.
ibring_mpi_test(over_tcp BEDS ucx RUN ${a_bit_of_everything} burst_then_finalize MPIRUN -x UCX_TLS=tcp
  EXPECT ${through_rings} "each gets > 0")
ibring_mpi_test(without_cma BEDS ucx RUN ${a_bit_of_everything} MPIRUN -x UCX_TLS=posix
  SET verbose=1
  SAYS "without cross-memory attach")
ibring_mpi_test(cma_forbidden BEDS ucx RUN cross_memory_attach_is_forbidden ${a_bit_of_everything}
  MPIRUN -x IBRING_TEST_FORBID_CMA=1
  SET verbose=1
  SAYS "without cross-memory attach" NEVER_SAYS "with cross-memory attach")

ibring_mpi_test(low_memlock BEDS model SOAK rxe MEMLOCK 8192
  RUN exchange=96
  EXPECT "each pinned_peak <= 8388608" "each pipeline_chunks > 96" "each copied_chunks == 0")

# scripts/soak raises the count through IBRING_TEST_REPEAT.
ibring_mpi_test(exit_delays BEDS ${one_host} RANKS 4 REPEAT 2 RUN exit_delays)

ibring_mpi_test(past_4_gib SOAK model ucx RUN past_4_gib
  EXPECT "rank1 gets == 1" "rank1 rail0_bytes > 4294967296")
ibring_mpi_test(sixteen_ranks BEDS model SOAK ucx RANKS 16
  RUN all_to_all sleeping_receiver=200 two_way_flood=200
  SET max_rings=4
  EXPECT "each connections >= 15")

ibring_mpi_test(loss_and_delay SOAK hosts
  BEFORE "tc qdisc add dev rail0 root netem loss 1% delay 1ms limit 100000"
  AFTER "tc qdisc del dev rail0 root"
  RUN all_to_all two_way_flood=100 large_sizes=131072
  SET if_include=rxe0 ack_timeout=16
  MAY_SAY "warning.*the link to rank .* failed.*nothing was lost")
