# Several rails, and links that fail. On the model the scenarios switch node0's port; in a guest, an interface.
set(restore "ip link set rail0 up && ip link set rail1 up")
set(recovered "each peer_failures == 0" "sum link_failures > 0")
set(two_rails HOSTS 2 PORTS model1)

ibring_mpi_test(striped BEDS model ${two_rails} RUN rail_is_used=0 rail_is_used=1 striped)

# Rail 0 carries the records, so some are certain to need a replay. Rail 1 may fail between two chunks.
set(rail0_shows "sum replayed_records > 0")
set(rail1_shows "each rail0_bytes > rail1_bytes")
set(rail0_ports model1)
set(rail1_ports "model1 lose_first_datagrams=2") # Its link opens late, as on a busy machine.
foreach(rail 0 1)
  set(fails RUN rail_is_used=0 rail_is_used=1 rail_fails=${rail} rail_returns=${rail}
    EXPECT ${recovered} ${rail${rail}_shows} "each connections > 2")
  ibring_mpi_test(rail${rail}_fails THREADS BEDS model HOSTS 2 PORTS ${rail${rail}_ports} ${fails}
    SAYS "warning.*model${rail}")
  ibring_mpi_test(rail${rail}_fails SOAK hosts AFTER ${restore} ${fails}
    SAYS "warning.*rxe${rail}")
  set(counters RANKS 4 RUN counters_through_a_cut=${rail} MAY_SAY "warning.*link to rank"
    EXPECT ${recovered} "each message_atomics > 0")
  ibring_mpi_test(counters_without_rail${rail} BEDS model ${two_rails} ${counters})
  ibring_mpi_test(counters_without_rail${rail} SOAK hosts AFTER ${restore} ${counters})
endforeach()

# A rank warns once for each of its ports.
ibring_mpi_test(rails_fail_in_turn BEDS model ${two_rails}
  RUN rail_is_used=0 rail_is_used=1 rail_fails=0 rail_returns=0 rail_fails=1 rail_returns=1 rail_fails=0
  SAYS "warning.*link to rank" "rank 0: model0:1: the link" "rank 0: model1:1: the link" EXPECT ${recovered})

ibring_mpi_test(outage CORE THREADS BEDS model HOSTS 2 RUN outage=0 SAYS "warning.*model0" EXPECT ${recovered})
ibring_mpi_test(outage BEDS hosts SOAK rxe AFTER ${restore}
  RUN outage=0
  SET if_include=rxe0
  SAYS "warning.*rxe0"
  EXPECT ${recovered})

ibring_mpi_test(outage_too_long BEDS model FAILS TIMEOUT 60
  RUN rail_fails=0
  SET peer_timeout=2
  SAYS "error on [^ ]+, rank [01]: model0.*rank [01] on [^ ]+.*model0.*peer_timeout"
  MAY_SAY "warning.*model0")

ibring_mpi_test(flapping BEDS model SOAK hosts ${two_rails} AFTER ${restore}
  RUN flapping=0 rail_returns=0
  SAYS "warning.*(model|rxe)0"
  EXPECT ${recovered})

# Rank 1's own port stays up and rank 0 is patient, so only the device's retries can tell it.
set(far_port_dies FAILS TIMEOUT 60 RUN rail_fails=0 LAST_RANK_SET peer_timeout=2
  SAYS "error on node1, rank 1: (model|rxe)0.*rank 0 on node0.*peer_timeout"
  MAY_SAY "warning.*(model|rxe)0"
  SET peer_timeout=600)
ibring_mpi_test(far_port_dies BEDS model HOSTS 2 ${far_port_dies})
ibring_mpi_test(far_port_dies SOAK hosts AFTER ${restore} ${far_port_dies} if_include=rxe0 ack_timeout=16)

set(unequal_rails RUN all_to_all large_sizes=1048576 exchange=4 EXPECT "rank0 rail0_bytes == 0" "rank0 rail1_bytes > 0")
ibring_mpi_test(unequal_rails BEDS model HOSTS 2 ${unequal_rails}
  PORTS "model1 network=1 prefix=1" "node1/model0 present=0")
ibring_mpi_test(unequal_rails SOAK hosts ${unequal_rails} LAST_RANK_SET if_include=rxe1)
