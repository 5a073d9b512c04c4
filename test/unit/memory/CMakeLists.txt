find_package(rapidcheck REQUIRED)

add_library(page_changes STATIC page_changes.cpp)
target_include_directories(page_changes PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(page_changes PRIVATE -O0)

ibring_test(memory-test LABEL unit
  SOURCES cache_property_test.cpp costs_and_limits_test.cpp harmless_watch_test.cpp kernel_watch_test.cpp
    pinned_memory_test.cpp
  LIBRARIES ibring_memory page_changes rapidcheck)

add_library(late_library MODULE late_library.cpp)
set_target_properties(late_library PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_options(late_library PRIVATE LINKER:-z,now LINKER:-z,relro)
add_dependencies(memory-test late_library)
target_compile_definitions(memory-test PRIVATE LATE_LIBRARY="$<TARGET_FILE:late_library>")

# A program of its own, since it forks processes that start threads.
ibring_test(host-memory-test LABEL unit SOURCES host_memory_test.cpp LIBRARIES ibring_memory)
