# How mpirun-driven tests are built and registered. See docs/testing.md for the beds.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
pkg_check_modules(TEST_MPI REQUIRED IMPORTED_TARGET ompi-c)

set(mpi_test_dir ${CMAKE_CURRENT_LIST_DIR})
set(mpi_test_bin ${PROJECT_BINARY_DIR}/test/bin)

add_custom_target(mpi-tests)
add_dependencies(threads-tests mca_btl_ibring mca_mpool_ibring)
add_dependencies(core-tests mca_btl_ibring mca_mpool_ibring ibring-info)
if(TARGET ibring_ucx_module)
  add_dependencies(core-tests ibring_ucx_module)
endif()

add_library(mpi_test_support STATIC
  support/counters.cpp support/harness.cpp support/main.cpp support/pattern.cpp support/stream.cpp
  support/window.cpp)
# In an object of its own, so that a program can bring another main.
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(mpi_test_support PUBLIC ${mpi_test_dir} ${mpi_test_dir}/.. ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(mpi_test_support
  PUBLIC OMPI_SKIP_MPICXX
  PRIVATE IBRING_PLUGIN="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/mca_btl_ibring.so")
if(IBRING_SANITIZE STREQUAL "thread")
  target_compile_options(mpi_test_support PRIVATE -fno-sanitize=thread) # Filling and checking bytes would crawl.
endif()
target_link_libraries(mpi_test_support PUBLIC PkgConfig::TEST_MPI fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

# ibring_mpi_program(NAME file...): scenarios, written with support/harness.hpp.
function(ibring_mpi_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE mpi_test_support)
  target_compile_options(${name} PRIVATE -O0) # The loops over bytes are in the support library.
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${mpi_test_bin})
  add_dependencies(${name} ibring-model)
  add_dependencies(mpi-tests ${name})
endfunction()

# A fixture: guests that boot before the first test that needs them, and stop after the last.
function(ibring_guest_fixture script)
  set(command ${PROJECT_SOURCE_DIR}/scripts/${script})
  add_test(NAME ${script}.start COMMAND ${command} start ${PROJECT_BINARY_DIR}/test/${script} ${ARGN})
  add_test(NAME ${script}.stop COMMAND ${command} stop ${PROJECT_BINARY_DIR}/test/${script})
  set_tests_properties(${script}.start PROPERTIES FIXTURES_SETUP ${script} TIMEOUT 900)
  set_tests_properties(${script}.stop PROPERTIES FIXTURES_CLEANUP ${script})
endfunction()

ibring_guest_fixture(guest --siw)
# Every job across the two hosts meets unequal MTUs, and GID tables in different orders.
ibring_guest_fixture(two-hosts --rails 2 --mtu 1500,9000 --decoy --memory 2048)

# ibring_mpi_test(NAME BEDS bed... RUN scenario... [options]) adds the test BED.NAME, labelled BED, for each
# of the beds model, ucx, rxe, siw and hosts.
#
# The job:
#   PROGRAM target          ibring-mpi-test unless given
#   RANKS n                 2 unless given; on hosts, half on each
#   SET name=value...       btl_ibring_NAME; an empty value drops the bed's own setting
#   LAST_RANK_SET ...       the same, for the last rank alone
#   MCA name=value...       any other MCA parameter
#   MPIRUN word...          further mpirun options
#   COMMAND word...         instead of mpirun and a program
#   REPEAT n, TIMEOUT s     runs (1), and the limit for each (120)
#   CORE                    on model and ucx, adds the label "core": CI runs it on Open MPI 5 and under ASan too
#   THREADS                 on the model, adds the label "threads": CI runs it under TSan too
#   SOAK bed...             further beds, on which only scripts/soak runs the job
#   ALONE                   no other test runs meanwhile, as always in guests
#   MEMLOCK kib             runs as an ordinary user under this locked-memory limit; not on ucx
# On the model; other beds ignore these:
#   HOSTS n                 the ranks are dealt in blocks to the apparent hosts node0, node1 and so on
#   PORTS statement...      the adapters and their quirks, as docs/model.md describes
# In guests; other beds ignore these:
#   BEFORE, AFTER script    shell commands for every host; AFTER runs whatever happened
#
# The job must succeed, and finish each scenario. Each rank's counters must name the bed's fabric and
# show nothing left registered. Any ibring message that no pattern expects is a fault. Besides:
#   EXPECT condition...     "SCOPE A+B RELATION C", of counters and numbers, or "SCOPE WORD is TEXT";
#                           SCOPE is each, some, sum or rankN. After the word "model", the counters are the
#                           modelled adapter's own
#   REPORTS n               how many ranks print counters, if not RANKS
#   SAYS pattern...         Python regular expressions that the output must match; no rank may print two
#                           messages about one port that match the same one
#   SAYS_ONCE pattern...    the same, and only one rank does
#   MAY_SAY, NEVER_SAYS pattern...
#   FAILS                   the job must fail instead, without a crash or a hang
#   MAY_FAIL                it succeeds, or fails with the SAYS patterns
#   ANY_STATUS              mpirun's status means nothing, as when a rank is killed on purpose
function(ibring_mpi_test name)
  set(flags FAILS MAY_FAIL ANY_STATUS)
  set(values RANKS REPORTS REPEAT TIMEOUT BEFORE AFTER MEMLOCK HOSTS)
  set(lists PORTS SET LAST_RANK_SET MCA MPIRUN EXPECT SAYS SAYS_ONCE MAY_SAY NEVER_SAYS)
  cmake_parse_arguments(PARSE_ARGV 1 arg "CORE;THREADS;ALONE;${flags}" "PROGRAM;${values}" "BEDS;SOAK;RUN;COMMAND;${lists}")
  if(arg_UNPARSED_ARGUMENTS OR NOT (arg_BEDS OR arg_SOAK))
    message(FATAL_ERROR "ibring_mpi_test(${name}) needs BEDS or SOAK, and no stray word: ${arg_UNPARSED_ARGUMENTS}")
  endif()

  set(options --launcher=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ibring-run --model=$<TARGET_FILE:ibring-model>)
  foreach(keyword IN LISTS flags values lists)
    string(TOLOWER --${keyword} option)
    string(REPLACE _ - option ${option})
    if(NOT keyword IN_LIST flags)
      list(TRANSFORM arg_${keyword} PREPEND ${option}=)
      list(APPEND options ${arg_${keyword}})
    elseif(arg_${keyword})
      list(APPEND options ${option})
    endif()
  endforeach()

  if(arg_COMMAND)
    list(APPEND options --no-mpirun -- ${arg_COMMAND})
  elseif(arg_PROGRAM)
    list(APPEND options -- $<TARGET_FILE:${arg_PROGRAM}> ${arg_RUN})
  else()
    list(APPEND options -- $<TARGET_FILE:ibring-mpi-test> ${arg_RUN})
  endif()

  if(NOT TARGET ibring_ucx)
    list(REMOVE_ITEM arg_BEDS ucx)
    list(REMOVE_ITEM arg_SOAK ucx)
  endif()
  set(fixture_rxe guest)
  set(fixture_siw guest)
  set(fixture_hosts two-hosts)
  foreach(bed IN LISTS arg_BEDS arg_SOAK)
    add_test(NAME ${bed}.${name} COMMAND ${Python3_EXECUTABLE} -B ${mpi_test_dir}/driver.py
      --bed=${bed} --state=${PROJECT_BINARY_DIR}/test/${fixture_${bed}} ${options})
    set(labels ${bed})
    if(bed IN_LIST arg_SOAK)
      set(labels soak)
    elseif(arg_CORE AND NOT fixture_${bed})
      list(APPEND labels core)
      add_dependencies(core-tests ibring-mpi-test ${arg_PROGRAM})
    endif()
    if(arg_THREADS AND bed STREQUAL "model")
      list(APPEND labels threads)
      add_dependencies(threads-tests ibring-mpi-test ${arg_PROGRAM})
    endif()
    set_tests_properties(${bed}.${name} PROPERTIES LABELS "${labels}" FIXTURES_REQUIRED "${fixture_${bed}}")
    # An emulated job needs the cores to itself, and some cases reconfigure their guest.
    if(arg_ALONE OR fixture_${bed})
      set_tests_properties(${bed}.${name} PROPERTIES RUN_SERIAL ON)
    endif()
  endforeach()
endfunction()
