# Ports as hardware has them, and fabrics that are half broken. No case sets a parameter unless it is the subject.
set(messages RUN all_to_all medium_sizes large_sizes=1048576 exchange=4 datatypes two_way_flood=100 burst_then_finalize)
set(healthy "each link_failures == 0" "each gets > 0")

# These oddities do not get in each other's way, so one job meets them all.
ibring_mpi_test(odd_infiniband CORE BEDS model HOSTS 2 ${messages} EXPECT ${healthy}
  PORTS "grh pkeys=0x7fff,0x8001 no_reset backwards")
ibring_mpi_test(irdma BEDS model HOSTS 2 ${messages} EXPECT ${healthy}
  PORTS "roce=1 driver=irdma vendor=0x8086 no_reset no_srq no_atomics unordered max_inline=101 mtu=1024")
ibring_mpi_test(mana BEDS model HOSTS 2 ${messages} EXPECT ${healthy}
  PORTS "roce=1 driver=mana vendor=0x1414 ignores_inline max_message=0 no_srq no_atomics unordered")
ibring_mpi_test(relaxed_ordering BEDS model HOSTS 2 ${messages} EXPECT ${healthy}
  SET relaxed_ordering=1 PORTS stats SAYS "relaxed_registrations=[1-9]")
ibring_mpi_test(rail_cannot_start BEDS model RANKS 4 RUN all_to_all
  PORTS "model0 relaxed_only" model1
  SAYS_ONCE "warning.*model0:1: cannot register.*goes on over model1:1" EXPECT "each device is model1:1")

ibring_mpi_test(slow_management_port CORE BEDS model HOSTS 2 ${messages}
  PORTS "model0 gbits=10 roce=1 no_ud no_srq no_atomics" "model1 gbits=100 numa=1"
  EXPECT ${healthy} "each device is model1:1" "each connector is ud" "each rail0_bytes > 0" "each rail1_bytes == 0")
ibring_mpi_test(ranks_spread BEDS model HOSTS 2 RANKS 4 PORTS model1 RUN all_to_all large_sizes=1048576
  EXPECT ${healthy} "rank0 device is model0:1,model1:1" "rank1 device is model1:1,model0:1")

ibring_mpi_test(queues_within_one_mebibyte BEDS model RANKS 6 MEMLOCK 1024 PORTS model1
  RUN large_sizes=1048576 all_to_all EXPECT ${healthy})
ibring_mpi_test(no_queue_pair_left BEDS model HOSTS 2 PORTS max_qp=2 FAILS RUN large_sizes
  SAYS "error.*model0.*no queue pair left" NEVER_SAYS "ulimit")

set(narrow "warning.*(model|rxe)0:1: the path to .* drops packets .* MTU of")
ibring_mpi_test(narrow_path CORE BEDS model HOSTS 2 PORTS "node1/ path_mtu=1500" ${messages}
  SAYS "${narrow} 1024 bytes" EXPECT ${healthy})
ibring_mpi_test(path_narrows BEDS model HOSTS 2 RUN path_narrows
  SAYS "${narrow} 1024 bytes" MAY_SAY "warning.*model0.*link to rank" EXPECT "sum link_failures > 0")
ibring_mpi_test(one_narrow_rail BEDS model HOSTS 2 PORTS "model1 prefix=1" "node1/model0 path_mtu=1500"
  RUN exchange=4 large_sizes=1048576 MAY_SAY "${narrow} 1024 bytes" EXPECT ${healthy} "each rail1_bytes > rail0_bytes")
foreach(connector ud rdmacm)
  ibring_mpi_test(narrow_path_${connector} SOAK hosts BEFORE "narrow rail0 1024" AFTER "narrow rail0 off"
    SET if_include=rxe0 connector=${connector} ack_timeout=16 RUN large_sizes=131072 SAYS "${narrow} 512 bytes")
endforeach()

ibring_mpi_test(crossed_cables BEDS model HOSTS 2 PORTS model1 "node0/model1 network=1" "node1/model0 network=1"
  RUN all_to_all rail_is_used=0 rail_is_used=1 exchange=4 large_sizes=1048576
  EXPECT ${healthy} "each rail0_bytes > 0" "each rail1_bytes > 0")
ibring_mpi_test(stopped_peer BEDS model SOAK rxe siw SET peer_timeout=1 RUN stopped_before_contact=11
  EXPECT "each peer_failures == 0")

ibring_mpi_test(two_way_puts BEDS siw RUN two_way_puts=256 EXPECT "each link_failures == 0" "each puts > 0")

foreach(case "down;down;model0:1: the link is down" "absent;present=0;no RDMA device")
  list(POP_FRONT case name statement)
  ibring_mpi_test(peer_ports_${name} BEDS model HOSTS 2 PORTS "node1/ ${statement}" FAILS RUN all_to_all
    SAYS "warning on node0.*rank 1 on node1.*that rank reports .*${case}"
    MAY_SAY "warning on node1.*this rank reports" NEVER_SAYS "compare")
endforeach()

ibring_mpi_test(mixed_site BEDS model HOSTS 2 PORTS "node1/model1" RUN all_to_all two_way_flood=40
  MCA mca_base_param_files=${CMAKE_CURRENT_LIST_DIR}/site.conf
  SAYS_ONCE "warning.*site.conf: there is no parameter btl_ibring_ring_sise.*\\n.*btl_ibring_ring_size"
  EXPECT "each device is model0:1" "each ring_sends == 0")
ibring_mpi_test(unknown_key_in_device_file BEDS model RUN all_to_all two_way_flood=40
  SET device_file=${CMAKE_CURRENT_LIST_DIR}/unknown-key.ini
  SAYS_ONCE "warning.*unknown-key.ini:3: there is no key 'no_such_key'" EXPECT "each ring_sends == 0")
