# What Open MPI 4.1 lacks.
ibring_mpi_program(ibring-sessions-test scenarios/sessions.cpp)
ibring_mpi_test(sessions CORE BEDS model ucx SOAK rxe PROGRAM ibring-sessions-test REPORTS 6)

target_sources(ibring-mpi-test PRIVATE scenarios/deaths.cpp)
foreach(death dies_connecting dies_with_full_ring dies_being_read dies_reading)
  ibring_mpi_test(${death} CORE BEDS model ucx SOAK rxe RANKS 3 REPORTS 2 ANY_STATUS
    RUN ${death}
    MPIRUN --with-ft ulfm
    MAY_SAY "warning.*rank 2" "error.*rank 2")
endforeach()
