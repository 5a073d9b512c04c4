find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS cluster/*.cpp fabric/*.cpp workload/*.cpp)
add_library(ibring_sim STATIC ${sources} figures.cpp)
target_include_directories(ibring_sim PUBLIC ${PROJECT_SOURCE_DIR}/test)
target_link_libraries(ibring_sim PUBLIC ibring_protocol ibring_verbs_logic)

add_executable(ibring-sim campaign.cpp main.cpp)
target_link_libraries(ibring-sim PRIVATE ibring_sim CLI11::CLI11)
target_compile_options(ibring-sim PRIVATE -O0)
add_dependencies(sim-tests ibring-sim)
add_test(NAME sim.seeds COMMAND ibring-sim --seeds 500)
add_test(NAME sim.replaced_link COMMAND ibring-sim --seed 4456) # Each end has buffers for just one link.
set_tests_properties(sim.seeds sim.replaced_link PROPERTIES LABELS sim TIMEOUT 300)

ibring_test(sim.protocol LABEL sim LIBRARIES ibring_sim
  SOURCES tests/fabric_test.cpp tests/messages_test.cpp tests/transfers_test.cpp)
ibring_test(sim.threads LABEL sim LIBRARIES ibring_sim SOURCES tests/threads_test.cpp)
