"""Test beds: QEMU guests with the kernel's software RDMA drivers. See docs/testing.md."""
