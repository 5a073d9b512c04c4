add_dependencies(mpi-tests ibring-bench ibring-info)

set(launcher ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ibring-run)
set(bench $<TARGET_FILE:ibring-bench>)
set(info $<TARGET_FILE:ibring-info>)
set(profiles ${PROJECT_BINARY_DIR}/share/ibring)

include(Operations.cmake)

ibring_mpi_test(own_session_folder BEDS ucx COMMAND ${launcher} -n 1 printenv PMIX_SERVER_TMPDIR
  SAYS "/ibring-job-")

# The harness takes a program's plain words for scenarios, so these name their tests with --test.
set(number "[0-9.]+")
ibring_mpi_test(bench_verifies BEDS model ucx CORE PROGRAM ibring-bench
  RUN --test=all --sizes=0,1,8,4097,100k --window=4 --time=0 --verify --counters
  SAYS "Transport: ibring .(verbs|ucx) fabric" "100 KiB( +${number}){7} +4" "4097 B( +${number}){7}\\n"
       "8 B( +${number}){3}\\n" "Every byte was verified"
       "100 KiB latency +[1-9]")
ibring_mpi_test(device_table_thresholds BEDS model ucx PROGRAM ibring-bench
  RUN --test=latency:16385,262144,262145 --test=fresh:2097153 --time=0 --verify
  SAYS "Every byte was verified" EXPECT "each gets > 0")
ibring_mpi_test(bench_pairs BEDS ucx RANKS 4 PROGRAM ibring-bench
  RUN --test=rate:8 --time=0 --format=json
  SAYS "\"ranks\": 4" "\"transport\": \"ibring\"" "\"messages\": 384")
ibring_mpi_test(bench_slowest_pair BEDS model HOSTS 4 RANKS 4 PORTS "node3/ gbits=1" PROGRAM ibring-bench
  RUN --test=latency:8m --test=put:8 --test=get:8 --test=atomic --time=0 --verify
  SAYS "latency +${number} +${number}  1 on node1 and 3 on node3"
  EXPECT "rank0 puts > 0" "rank0 gets > 0" "rank0 atomics > 0")
ibring_mpi_test(bench_finds_a_wrong_get BEDS model HOSTS 2 PORTS corrupt_reads PROGRAM ibring-bench
  RUN --test=get:1m --time=0 --verify FAILS SAYS "ibring-bench: .* is wrong, in the test 'get'")
ibring_mpi_test(bench_odd_ranks BEDS ucx RANKS 1 PROGRAM ibring-bench FAILS SAYS "even number of ranks")
ibring_mpi_test(bench_finds_corruption BEDS model PORTS corrupt_reads PROGRAM ibring-bench
  RUN --test=latency:4m --time=0 --verify
  FAILS SAYS "byte [0-9]+ of a 4194304-byte message from rank . is wrong")
ibring_mpi_test(bench_names_another_transport BEDS ucx
  COMMAND ${launcher} --oversubscribe -n 2 --mca btl ^ibring,tcp,openib,ofi,uct ${bench} latency:8 --time=0
  SAYS "Transport: NOT ibring")

# The lost datagrams make the link open late, as on a busy machine.
ibring_mpi_test(low_latency_profile BEDS model ucx PORTS lose_first_datagrams=2
  MPIRUN --tune ${profiles}/low-latency.conf RUN first_messages_earn_rings large_sizes=1048576)
ibring_mpi_test(low_memory_profile BEDS model ucx PROGRAM ibring-bench
  MPIRUN --tune ${profiles}/low-memory.conf RUN --sizes=8,1m --time=0 --verify
  EXPECT "each pinned_peak < 1048576")

ibring_mpi_test(device_file_applies BEDS model ucx RUN all_to_all two_way_flood=40
  SET device_file=${CMAKE_CURRENT_SOURCE_DIR}/no-rings.ini EXPECT "sum ring_sends == 0")
ibring_mpi_test(device_file_yields BEDS model ucx RUN rings_are_used
  SET device_file=${CMAKE_CURRENT_SOURCE_DIR}/no-rings.ini max_rings=1 EXPECT "each ring_sends > 0")
ibring_mpi_test(device_file_typo BEDS ucx PROGRAM ibring-bench
  SET device_file=${CMAKE_CURRENT_SOURCE_DIR}/typo.ini FAILS SAYS "typo.ini:3: 'l6' is not a valid value")

ibring_mpi_test(info_diagnoses BEDS rxe COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/diagnoses ${info})
ibring_mpi_test(info_finds_plugin BEDS ucx CORE COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/finds-plugin ${info})

# scripts/bench starts the model itself.
set(script ${PROJECT_SOURCE_DIR}/scripts/bench --build ${PROJECT_BINARY_DIR} --rounds 1 --turns 1 --time 0.001
  --output ${CMAKE_CURRENT_BINARY_DIR}/bench)
set(polite "--mpirun-options=--oversubscribe --bind-to none --mca mpi_yield_when_idle 1")
ibring_mpi_test(bench_script BEDS ucx
  COMMAND ${script}/model ${polite} timings one-sided latency-sweep --only "^(lat|halo|fresh|put).* (8 B|2 KiB|1 MiB)"
  SAYS "geometric mean [|] +${number}" "halo 2 KiB +[|] +[0-9]" "put 8 B +[|] +[0-9]" "ibring / ucx")
ibring_mpi_test(bench_script_native SOAK ucx
  COMMAND ${script}/native ${polite} --native --contestants ibring,vader --sizes 8,64k
  SAYS "geometric mean [|] +${number}" "bandwidth 64 KiB [|] +[0-9]" "lowest / best" "work requests")

# The one speed figure that no load moves. It belongs to one compiler, one Open MPI and one architecture.
if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT IBRING_SANITIZE AND TEST_MPI_VERSION VERSION_LESS 5
   AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  ibring_mpi_test(instructions BEDS ucx TIMEOUT 300
    COMMAND ${script}/instructions "--mpirun-options=--oversubscribe --bind-to none"
      instructions --contestants ibring --most-instructions 910
    SAYS "both +[|] +[0-9]")
endif()
