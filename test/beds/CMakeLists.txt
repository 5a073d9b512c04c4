# In a guest of its own, whose kernel log still starts at the boot.
add_test(NAME rxe.boot_order
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/guest run --memory 512 -- ${CMAKE_CURRENT_SOURCE_DIR}/boot-order)
set_tests_properties(rxe.boot_order PROPERTIES LABELS soak TIMEOUT 900)

# scripts/soak preloads this into every program of a test, mpirun and the shell too, so it has no sanitizer.
if(NOT IBRING_SANITIZE)
  add_library(delays MODULE delays.cpp)
  target_link_libraries(delays PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(delays PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
endif()
