include(${PROJECT_SOURCE_DIR}/cmake/OpenMpi.cmake)
set(series ompi${IBRING_OMPI_SERIES})

add_library(ibring_mca STATIC
  descriptors.cpp host_sharing.cpp messages.cpp modex.cpp module.cpp peer_failures.cpp reporter.cpp user_memory.cpp watched_memory.cpp
  rdma/atomics.cpp rdma/completion.cpp rdma/registration.cpp rdma/transfers.cpp
  status/pending_requests.c status/status_desk.cpp
  ${series}/runtime.cpp $<$<EQUAL:${IBRING_OMPI_SERIES},5>:ompi5/deaths.cpp>)
target_include_directories(ibring_mca PUBLIC ${series})
target_compile_definitions(ibring_mca PUBLIC
  IBRING_MAJOR=${PROJECT_VERSION_MAJOR} IBRING_MINOR=${PROJECT_VERSION_MINOR} IBRING_PATCH=${PROJECT_VERSION_PATCH})
target_link_libraries(ibring_mca PUBLIC ibring_engine ibring_config ibring_status ibring_opal PkgConfig::OMPI)

# ibring_plugin(TARGET SYMBOL source...): a shared object that exports one symbol. Hidden visibility alone
# would leak the standard library's templates, some of which make it impossible to unload.
function(ibring_plugin target symbol)
  add_library(${target} MODULE ${ARGN})
  set(exports ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: ${symbol}; local: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:--as-needed)
  if(NOT IBRING_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${target} PROPERTIES PREFIX "")
endfunction()

ibring_plugin(mca_btl_ibring mca_btl_ibring_component
  component.cpp refusal.cpp selection.cpp variables.cpp direct/direct_sends.cpp direct/pml_entries.c
  workarounds/accumulate.cpp workarounds/dynamic_lock.cpp workarounds/ompi_objects.c workarounds/own_swap.cpp
  workarounds/rank_table.cpp workarounds/short_receives.cpp workarounds/ulfm_finalize.cpp
  workarounds/window_hook.cpp)
if(IBRING_OMPI_SERIES GREATER_EQUAL 5)
  target_sources(mca_btl_ibring PRIVATE gpu/host_blocks.cpp gpu/pipeline.cpp gpu/staging.cpp
    workarounds/cancelled_sends.cpp workarounds/session_restart.cpp)
endif()
target_compile_definitions(mca_btl_ibring PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(mca_btl_ibring PRIVATE ibring_mca ibring_verbs ${CMAKE_DL_LIBS})

ibring_plugin(mca_mpool_ibring mca_mpool_ibring_component mpool_component.cpp ${series}/mpool.cpp)
target_link_libraries(mca_mpool_ibring PRIVATE ibring_mca)

if(TARGET ibring_ucx)
  ibring_plugin(ibring_ucx_module ibring_make_ucx_fabric ucx_fabric.cpp)
  target_link_libraries(ibring_ucx_module PRIVATE ibring_ucx)
  set_target_properties(ibring_ucx_module PROPERTIES OUTPUT_NAME ibring_ucx)
  add_dependencies(mca_btl_ibring ibring_ucx_module)
endif()
