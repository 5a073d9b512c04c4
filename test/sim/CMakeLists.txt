find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS cluster/*.cpp fabric/*.cpp workload/*.cpp)
add_library(ibring_sim STATIC ${sources} figures.cpp)
set_target_properties(ibring_sim PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
if(NOT IBRING_SANITIZE)
  target_compile_options(ibring_sim PRIVATE -O1)
endif()
target_include_directories(ibring_sim PUBLIC ${PROJECT_SOURCE_DIR}/test)
target_link_libraries(ibring_sim PUBLIC ibring_engine_checked ibring_verbs_logic)

add_executable(ibring-sim campaign.cpp main.cpp)
target_link_libraries(ibring-sim PRIVATE ibring_sim CLI11::CLI11)
target_compile_options(ibring-sim PRIVATE -O0)
add_dependencies(sim-tests ibring-sim)
add_test(NAME sim.seeds COMMAND ibring-sim --seeds $<IF:$<BOOL:${IBRING_SANITIZE}>,150,500>)
set_tests_properties(sim.seeds PROPERTIES LABELS sim TIMEOUT 300)

ibring_test(sim.protocol LABEL sim LIBRARIES ibring_sim
  SOURCES tests/away_test.cpp tests/fabric_test.cpp tests/messages_test.cpp tests/push_test.cpp tests/scale_test.cpp
    tests/transfers_test.cpp)
ibring_test(sim.threads LABEL sim LIBRARIES ibring_sim SOURCES tests/threads_test.cpp)
