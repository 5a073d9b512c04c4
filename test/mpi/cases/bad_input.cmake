# What the user is told, and when nothing must be said. The driver checks that each message names a host, a
# rank, a cause and a remedy, and that no rank repeats it.
ibring_mpi_test(malformed_parameter CORE BEDS ucx FAILS RUN all_to_all
  SET ring_size=64q
  SAYS "error.*'64q'.*btl_ibring_ring_size")
ibring_mpi_test(parameter_out_of_range BEDS ucx FAILS RUN all_to_all
  SET pipeline_depth=0
  SAYS "error.*'0'.*btl_ibring_pipeline_depth")
ibring_mpi_test(contradictory_parameters BEDS ucx FAILS RUN all_to_all
  SET send_buffers_min=8 send_buffers_max=4
  SAYS "error.*send_buffers_max.*send_buffers_min")
ibring_mpi_test(unequal_eager_limits BEDS ucx FAILS RUN all_to_all
  LAST_RANK_SET eager_limit=4k
  SAYS "error.*eager_limit")
ibring_mpi_test(pinned_limit_too_low BEDS ucx FAILS RUN all_to_all
  SET pinned_limit=16k
  SAYS "error.*[0-9] ?[KM]iB.*pinned_limit")

ibring_mpi_test(unknown_device BEDS model FAILS RUN all_to_all
  SET if_include=mlx5_7
  SAYS "error.*mlx5_7.*model0")
ibring_mpi_test(port_down BEDS model PORTS "model1 down" FAILS RUN all_to_all
  SET if_include=model1
  SAYS "error.*model1.*down")
ibring_mpi_test(memlock_too_low BEDS model SOAK rxe FAILS RUN all_to_all MEMLOCK 32
  SAYS "error.*ulimit -l")
ibring_mpi_test(failed_completion CORE BEDS model PORTS corrupt_keys FAILS RUN large_sizes
  SAYS "error.*model0.*remote access error")

# No usable port: every one is down, or there is no adapter at all.
set(unnamed RUN all_to_all REPORTS 0 MCA btl=^tcp,uct,openib,ofi,usnic)
ibring_mpi_test(silent_without_adapter CORE BEDS model PORTS present=0 ${unnamed} NEVER_SAYS "(?i)ibring|ucx|warning")
ibring_mpi_test(silent_on_a_login_node BEDS model PORTS present=0 RANKS 1 REPORTS 0 RUN all_to_all
  SET if_include=mlx5_0 NEVER_SAYS "(?i)ibring|ucx|warning")
ibring_mpi_test(warns_when_ports_are_down BEDS model PORTS down RANKS 4 ${unnamed}
  SAYS_ONCE "warning.*model0:1: the link is down.*without ibring")
function(without_ports name statement)
  if(TARGET ibring_ucx)
    ibring_mpi_test(fallback_notice_${name} BEDS model PORTS ${statement} ${ARGN} RANKS 4 RUN all_to_all
      SAYS_ONCE "UCX" EXPECT "each fabric is ucx")
  endif()
endfunction()
without_ports(down down)
without_ports(absent present=0 CORE)

ibring_mpi_test(verbose BEDS model ucx RUN all_to_all two_way_flood=40 large_sizes=1048576
  SET verbose=3
  SAYS ":0. rank 1: connected on" ":1. rank 0: get of 1048576 bytes"
    "sent by ring: message seq=[0-9]+ ack=" "received by (queue|datagram): message seq=0 ")

ibring_mpi_test(ompi_info CORE BEDS ucx
  COMMAND env OMPI_MCA_mca_base_component_path=SYSTEM_DEFAULT:${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
    ompi_info --param btl ibring --level 9 --parsable
  SAYS "param:btl_ibring_ring_size:help:[^\\n]*bytes" "param:btl_ibring_ring_size:level:4"
    "param:btl_ibring_fabric:value:auto" "param:btl_ibring_if_include:level:1"
    "param:btl_ibring_peer_timeout:help:[^\\n]*seconds" "pvar:btl_ibring_ring_sends:help")
