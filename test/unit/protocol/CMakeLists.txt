ibring_test(unit.protocol LABEL unit LIBRARIES ibring_engine_checked
  SOURCES channel_test.cpp gate_test.cpp peer_test.cpp rma_test.cpp stream_test.cpp)
set_target_properties(unit.protocol PROPERTIES UNITY_BUILD ON)
