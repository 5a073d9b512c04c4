# ibring-info's verdict, ibring-check and ibring-status.
add_dependencies(mpi-tests ibring-check)
set(here ${CMAKE_CURRENT_LIST_DIR})

ibring_mpi_test(info_health BEDS ucx COMMAND ${here}/health $<TARGET_FILE:ibring-model> ${info})

set(check $<TARGET_FILE:ibring-check>)
set(modelled ${launcher} --bind-to none --mca btl_tcp_if_include lo -H)
set(six_hosts ${modelled} node0,node1,node2,node3,node4,node5 ${check} --time 0.005)
ibring_mpi_test(check_passes BEDS model PORTS "gbits=10" COMMAND ${six_hosts}
  SAYS "PASSED: all 30 paths" NEVER_SAYS FAULT)
# The port's own word for its rate is set aside, so that only the measurement can find it.
ibring_mpi_test(check_finds_slow_port BEDS model PORTS model1 "gbits=10" "node3/model1 gbits=5" FAILS
  COMMAND ${six_hosts} --allow-differences
  SAYS "FAULT  node3 model1:1: it carries .*in 5 of 5 pairs" "FAILED: 1 fault")
ibring_mpi_test(check_finds_broken_paths BEDS model FAILS
  PORTS model1 "gbits=10" "node0/model0 path_mtu=1024" "node1/model1 corrupt_keys" "node4/ down"
        "node2/model1 gbits=3"
  COMMAND ${modelled} node0,node1,node2,node3:2,node4 ${check} --time 0.005
  SAYS "FAULT  node0 model0:1: it drops packets" "FAULT  node1 model1:1: a read" "FAULT  node4: .*link is down"
       "FAULT  node2 model1:1: .*not here: it is less than half as fast" "FAILED: 4 faults")
ibring_mpi_test(check_tunes BEDS model PORTS "gbits=10 vendor=0x1234 part=77 driver=other pin_ns=300000"
  COMMAND ${here}/tunes ${info} ${modelled} node0,node1 ${check} --time 0.005)

ibring_mpi_program(ibring-status-test status.cpp)
add_dependencies(ibring-status-test ibring-status)
target_include_directories(ibring-status-test PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(ibring-status-test PRIVATE IBRING_STATUS="$<TARGET_FILE:ibring-status>")
ibring_mpi_test(status BEDS model CORE PROGRAM ibring-status-test RANKS 4
  RUN one_rank_computes all_receive_first one_rank_is_stopped)
ibring_mpi_test(status_under_traffic BEDS ucx PROGRAM ibring-status-test RUN under_traffic)

# This one boots two guests of its own, whose MTUs are equal.
add_test(NAME hosts.tools COMMAND ${PROJECT_SOURCE_DIR}/scripts/two-hosts run --rails 2 --timeout 900 --
  ${here}/across-guests ${launcher} $<TARGET_FILE:ibring-status-test>)
set_tests_properties(hosts.tools PROPERTIES LABELS soak RUN_SERIAL ON)
