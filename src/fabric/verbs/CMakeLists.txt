pkg_check_modules(verbs REQUIRED IMPORTED_TARGET GLOBAL libibverbs librdmacm)
# The third part of the library's version is rdma-core's release. 36 brought ibv_query_qp_data_in_order.
string(REGEX REPLACE "^[0-9]+\\.[0-9]+\\.([0-9]+).*" "\\1" rdma_core_release "${verbs_libibverbs_VERSION}")
if(NOT rdma_core_release GREATER_EQUAL 36)
  message(FATAL_ERROR "ibring needs rdma-core 36 or later, and found libibverbs ${verbs_libibverbs_VERSION}. "
    "Install a newer rdma-core, or name one in PKG_CONFIG_PATH.")
endif()

# Decisions and parsers, free of verbs calls, for tests and fuzzers to link.
add_library(ibring_verbs_logic STATIC
  connect/address.cpp connect/handshake.cpp connect/message.cpp connect/pairing.cpp
  discovery/gid.cpp discovery/judgement.cpp discovery/port_list.cpp discovery/selection.cpp)
target_link_libraries(ibring_verbs_logic PUBLIC ibring_config)

add_library(ibring_verbs STATIC
  fabric.cpp handles.cpp start.cpp wakeup.cpp
  connect/cm_connector.cpp connect/connector.cpp connect/handover.cpp connect/liveness.cpp connect/service.cpp
  connect/ud_connector.cpp connect/ud_socket.cpp
  discovery/device_queries.cpp discovery/survey.cpp discovery/system.cpp
  queues/completions.cpp queues/datagram_queue.cpp queues/destinations.cpp queues/hardware.cpp
  queues/own_memory.cpp queues/registrar.cpp)
target_link_libraries(ibring_verbs PUBLIC ibring_verbs_logic PkgConfig::verbs PRIVATE ibring_memory ibring_topology)
