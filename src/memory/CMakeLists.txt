add_library(ibring_memory STATIC
  watch/address_space.cpp watch/change_queue.cpp pool/free_list.cpp watch/kernel_watch.cpp watch/page_watch.cpp pin_budget.cpp
  pin_limit.cpp pinned_memory.cpp cache/registration_cache.cpp watch/userfaultfd.cpp watch/wake_up.cpp)
target_link_libraries(ibring_memory PUBLIC ibring_common ibring_topology)
