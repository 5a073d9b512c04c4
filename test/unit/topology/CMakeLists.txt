ibring_test(topology-test LABEL unit SOURCES topology_test.cpp LIBRARIES ibring_topology)
