pkg_check_modules(verbs REQUIRED IMPORTED_TARGET GLOBAL libibverbs librdmacm)

# Decisions and parsers, free of verbs calls, for tests and fuzzers to link.
add_library(ibring_verbs_logic STATIC
  address.cpp gid.cpp handshake.cpp judgement.cpp message.cpp pairing.cpp selection.cpp)
target_link_libraries(ibring_verbs_logic PUBLIC ibring_common)

add_library(ibring_verbs STATIC
  cm_connector.cpp completions.cpp connector.cpp device_queries.cpp fabric.cpp handles.cpp handover.cpp
  hardware.cpp registrar.cpp service.cpp survey.cpp system.cpp ud_connector.cpp ud_socket.cpp)
target_link_libraries(ibring_verbs PUBLIC ibring_verbs_logic PkgConfig::verbs PRIVATE ibring_topology)
