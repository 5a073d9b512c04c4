# In a guest of its own, whose kernel log still starts at the boot.
add_test(NAME rxe.boot_order
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/guest run --memory 512 -- ${CMAKE_CURRENT_SOURCE_DIR}/boot-order)
set_tests_properties(rxe.boot_order PROPERTIES LABELS soak TIMEOUT 900)
