# Right results, with default settings, where Open MPI has a defect or hands the BTL more than host memory.
ibring_mpi_program(ibring-workaround-test short_receives.cpp windows.cpp)
set(program PROGRAM ibring-workaround-test)

# On Open MPI 4.1.4, osc/rdma carries the bytes only if ibring has repaired it; another component would send them
# as messages.
ibring_mpi_test(window_layouts CORE BEDS model HOSTS 4 RANKS 16 ${program} RUN every_layout
  EXPECT "rank14 puts > 0" "rank14 gets > 0" "rank14 atomics > 0")
ibring_mpi_test(window_defects CORE BEDS model HOSTS 2 ${program}
  RUN every_rank attach_anew data_like_a_lock get_accumulate_results accumulate_leaks_nothing
    swaps_take_the_lock fetch_and_add_is_one_atomic short_puts
  EXPECT "each puts > 0" "each atomics > 0")
ibring_mpi_test(window_defects_with_threads CORE BEDS model HOSTS 3 RANKS 4 ${program}
  RUN --threads every_rank attach_anew=3 data_like_a_lock get_accumulate_results
  MCA osc=rdma
  EXPECT "each puts > 0" "each atomics > 0")
ibring_mpi_test(window_defects_without_atomics BEDS model HOSTS 3 RANKS 4 PORTS no_atomics ${program}
  RUN every_rank attach_anew last_integer
  MCA osc_rdma_acc_use_amo=0
  EXPECT "each puts > 0" "each message_atomics > 0")
if(TEST_MPI_VERSION VERSION_LESS 4.1.5)
  ibring_mpi_test(window_of_complex BEDS model HOSTS 2 RANKS 4 ${program} RUN fetch_and_add_complex)
endif()

ibring_mpi_test(short_receives CORE BEDS model ucx ${program} RUN short_receives EXPECT "rank1 gets > 0")
ibring_mpi_test(short_receives_when_writing BEDS model ${program} RUN short_receives SET rendezvous=write
  EXPECT "rank0 puts > 0")

if(TEST_MPI_VERSION VERSION_LESS 5)
  return()
endif()

target_sources(ibring-workaround-test PRIVATE faults.cpp later_threads.cpp)
target_link_libraries(ibring-workaround-test PRIVATE ibring_opal)
target_include_directories(ibring-workaround-test PRIVATE ${PROJECT_SOURCE_DIR}/src)
set(ulfm MPIRUN --with-ft ulfm)
ibring_mpi_test(long_agreement BEDS model ${program} RUN agreement_gets_a_descriptor)
ibring_mpi_test(put_to_the_dead BEDS model ${program} ${ulfm} FAILS ANY_STATUS RUN put_to_the_dead SET rendezvous=write
  SAYS "error.*a write to rank 1 .* failed" MAY_SAY "warning.*rank 1" NEVER_SAYS "seemed to succeed")

ibring_mpi_test(threads_in_later_session CORE BEDS model ucx ${program} RUN threads_in_later_session
  EXPECT "each gets > 0")

set(accelerators ${PROJECT_BINARY_DIR}/test/accelerators)
add_library(mca_accelerator_test MODULE test_accelerator.cpp)
set_target_properties(mca_accelerator_test PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${accelerators})
ibring_mpi_program(ibring-gpu-test gpu.cpp)
add_dependencies(ibring-gpu-test mca_accelerator_test)
foreach(target mca_accelerator_test ibring-gpu-test)
  target_link_libraries(${target} PRIVATE ibring_opal)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
endforeach()
target_compile_options(ibring-gpu-test PRIVATE -O1) # It has loops over bytes of its own.

set(gpu PROGRAM ibring-gpu-test)
ibring_mpi_test(gpu CORE BEDS model HOSTS 2 ${gpu}
  RUN gpu_messages=64 gpu_send_modes gpu_pieces gpu_short_receive gpu_origins=64 gpu_replace
  EXPECT "each puts > 0" "each gets > 0")
ibring_mpi_test(gpu BEDS ucx ${gpu} RUN gpu_messages=4 gpu_pieces gpu_origins=4)
ibring_mpi_test(gpu_when_writing BEDS model ${gpu} RUN gpu_messages=4 SET rendezvous=write
  EXPECT "rank0 puts > 0")
ibring_mpi_test(gpu_threads BEDS model RANKS 4 ${gpu} RUN --threads gpu_all_at_once=3
  EXPECT "each puts > 0" "each gets > 0")
# Too little may be pinned for even one block.
ibring_mpi_test(gpu_unpinned BEDS model RANKS 3 ${gpu} RUN gpu_all_at_once SET pinned_limit=3m
  EXPECT "each puts > 0" "each gets > 0")
ibring_mpi_test(gpu_window BEDS model HOSTS 2 ${gpu} FAILS RUN gpu_window
  SAYS "error.*a window cannot lie in GPU memory" NEVER_SAYS "a window was made")
ibring_mpi_test(gpu_sender_dies BEDS model RANKS 3 REPORTS 2 ANY_STATUS ${gpu} ${ulfm} RUN gpu_sender_dies
  MAY_SAY "warning.*rank 2" "error.*rank 2")

get_property(gpu_tests DIRECTORY PROPERTY TESTS)
list(FILTER gpu_tests INCLUDE REGEX "[.]gpu")
set_property(TEST ${gpu_tests} APPEND PROPERTY
  ENVIRONMENT OMPI_MCA_mca_base_component_path=${accelerators}:SYSTEM_DEFAULT)
