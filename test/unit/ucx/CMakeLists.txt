if(TARGET ibring_ucx)
  ibring_test(ucx-test LABEL unit core SOURCES fabric_test.cpp parts_test.cpp wakeup_test.cpp
    LIBRARIES ibring_ucx)
endif()
