# Several rails, and links that fail.
set(both_rails if_include=rxe0,rxe1)
set(restore "ip link set rail0 up && ip link set rail1 up")
set(recovered "each peer_failures == 0" "sum link_failures > 0")

ibring_mpi_test(striped BEDS rxe RUN striped SET ${both_rails})

# Rail 0 carries the records, so some are certain to need a replay. Rail 1 may fail between two chunks.
set(rail0_shows "sum replayed_records > 0")
set(rail1_shows "each rail0_bytes > rail1_bytes")
foreach(rail 0 1)
  ibring_mpi_test(rail${rail}_fails BEDS rxe AFTER ${restore}
    RUN rail_fails=${rail} rail_returns=${rail}
    SET ${both_rails}
    SAYS "warning.*rxe${rail}"
    EXPECT ${recovered} ${rail${rail}_shows} "each connections > 2")
endforeach()

ibring_mpi_test(outage CORE BEDS rxe AFTER ${restore}
  RUN outage=0
  SAYS "warning.*rxe0"
  EXPECT ${recovered})

ibring_mpi_test(outage_too_long BEDS rxe AFTER ${restore} FAILS TIMEOUT 60
  RUN rail_fails=0
  SET peer_timeout=2
  SAYS "error on [^ ]+, rank [01]: rxe0.*rank [01] on [^ ]+.*rxe0.*peer_timeout"
  MAY_SAY "warning.*rxe0")

ibring_mpi_test(flapping BEDS hosts AFTER ${restore}
  RUN flapping=0 rail_returns=0
  SAYS "warning.*rxe0"
  EXPECT ${recovered})

ibring_mpi_test(outage BEDS hosts AFTER ${restore}
  RUN outage=0
  SET if_include=rxe0
  SAYS "warning.*rxe0"
  EXPECT ${recovered})

# Rank 1's own port stays up and rank 0 is patient, so only the device's retries can tell it.
ibring_mpi_test(far_port_dies BEDS hosts AFTER ${restore} FAILS TIMEOUT 60
  RUN rail_fails=0
  SET if_include=rxe0 peer_timeout=600 ack_timeout=16
  LAST_RANK_SET peer_timeout=2
  SAYS "error on node1, rank 1: rxe0.*rank 0 on node0.*peer_timeout"
  MAY_SAY "warning.*rxe0")

ibring_mpi_test(unequal_rails BEDS hosts
  RUN all_to_all large_sizes=1048576
  LAST_RANK_SET if_include=rxe1
  EXPECT "rank0 rail0_bytes == 0" "rank0 rail1_bytes > 0")
