add_library(ibring_memory STATIC
  address_space.cpp change_queue.cpp free_list.cpp kernel_watch.cpp page_watch.cpp pin_budget.cpp
  pin_limit.cpp pinned_memory.cpp registration_cache.cpp userfaultfd.cpp)
target_link_libraries(ibring_memory PUBLIC ibring_common ibring_topology)
