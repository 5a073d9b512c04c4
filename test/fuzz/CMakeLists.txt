# Every build replays the corpus. With Clang and IBRING_FUZZ, each target is also a program, bin/fuzz-NAME.
set(targets card device_file handle handshake parameters records verbs_address)

add_library(ibring_fuzz STATIC live.cpp parsers.cpp)
target_link_libraries(ibring_fuzz PUBLIC ibring_sim)
if(TARGET ibring_ucx)
  list(APPEND targets ucx_wire)
  target_sources(ibring_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src/fabric/ucx/wire.cpp) # Without UCX itself.
  target_compile_definitions(ibring_fuzz PRIVATE IBRING_FUZZ_UCX)
endif()

list(TRANSFORM targets REPLACE "(.+)" "IBRING_REPLAY(\\1)" OUTPUT_VARIABLE replays)
list(JOIN replays " " replays)
add_executable(fuzz.replay replay.cpp)
target_link_libraries(fuzz.replay PRIVATE ibring_fuzz)
target_compile_definitions(fuzz.replay PRIVATE
  IBRING_FUZZ_TARGETS=${replays} IBRING_FUZZ_CORPUS="${CMAKE_CURRENT_SOURCE_DIR}/corpus")
set_target_properties(fuzz.replay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
add_test(NAME fuzz.replay COMMAND fuzz.replay)
set_tests_properties(fuzz.replay PROPERTIES LABELS fuzz TIMEOUT 120)
add_custom_target(fuzz-tests DEPENDS fuzz.replay)

if(NOT IBRING_FUZZ)
  target_compile_options(ibring_fuzz PRIVATE -O0)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR NOT IBRING_SANITIZE STREQUAL "address")
  message(FATAL_ERROR "IBRING_FUZZ needs -DCMAKE_CXX_COMPILER=clang++ and -DIBRING_SANITIZE=address")
endif()

# Coverage of the simulator itself would only distract the fuzzer.
foreach(library ibring_common ibring_config ibring_fuzz ibring_engine ibring_verbs_logic)
  target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()

foreach(name ${targets})
  add_executable(fuzz-${name} entry.cpp)
  target_compile_definitions(fuzz-${name} PRIVATE IBRING_FUZZ_TARGET=${name})
  target_link_libraries(fuzz-${name} PRIVATE ibring_fuzz -fsanitize=fuzzer)
  add_dependencies(fuzz-tests fuzz-${name})
endforeach()
