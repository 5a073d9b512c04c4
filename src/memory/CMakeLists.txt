add_library(ibring_memory STATIC
  pin_budget.cpp pin_limit.cpp pinned_memory.cpp registration_cost.cpp user_heap.cpp
  cache/registration_cache.cpp cache/sightings.cpp
  host/chunk_pool.cpp host/pin_account.cpp host/rendezvous.cpp host/segment.cpp
  pool/free_list.cpp
  watch/address_space.cpp watch/change_queue.cpp watch/imports.cpp watch/kernel_watch.cpp watch/page_watch.cpp
  watch/silent_calls.cpp watch/userfaultfd.cpp watch/wake_up.cpp)
target_link_libraries(ibring_memory PUBLIC ibring_common ibring_topology ${CMAKE_DL_LIBS})
