pkg_check_modules(verbs REQUIRED IMPORTED_TARGET GLOBAL libibverbs librdmacm)

# Decisions and parsers, free of verbs calls, for tests and fuzzers to link.
add_library(ibring_verbs_logic STATIC
  connect/address.cpp discovery/gid.cpp connect/handshake.cpp discovery/judgement.cpp connect/message.cpp connect/pairing.cpp discovery/selection.cpp)
target_link_libraries(ibring_verbs_logic PUBLIC ibring_config)

add_library(ibring_verbs STATIC
  connect/cm_connector.cpp queues/completions.cpp connect/connector.cpp discovery/device_queries.cpp fabric.cpp handles.cpp connect/handover.cpp
  queues/hardware.cpp queues/registrar.cpp connect/service.cpp discovery/survey.cpp discovery/system.cpp connect/ud_connector.cpp connect/ud_socket.cpp wakeup.cpp)
target_link_libraries(ibring_verbs PUBLIC ibring_verbs_logic PkgConfig::verbs PRIVATE ibring_topology)
