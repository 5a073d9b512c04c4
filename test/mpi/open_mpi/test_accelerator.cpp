// mca_accelerator_test.so: a GPU for machines that have none. Its memory has addresses that fault on any
// access by the CPU or by an adapter. The bytes lie elsewhere, and only this component's copies reach them.
#include "mca/opal_prelude.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

extern "C" {
#include <opal/constants.h>
#include <opal/mca/accelerator/accelerator.h>
}

namespace {

/// Addresses are never used twice, so a copy into a buffer that has been released spoils no other.
constexpr std::size_t capacity = std::size_t{8} << 30U;

std::byte* addresses = nullptr;
std::byte* contents = nullptr;
std::atomic<std::size_t> used = 0;

std::size_t offset_of(const void* address) {
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(addresses);
}

bool on_device(const void* address) {
    return offset_of(address) < capacity;
}

void* reach(const void* address) {
    return on_device(address) ? contents + offset_of(address) : const_cast<void*>(address);
}

int check_address(const void* address, int* device, std::uint64_t* flags) {
    *device = on_device(address) ? 0 : MCA_ACCELERATOR_NO_DEVICE_ID;
    *flags = 0;
    return on_device(address) ? 1 : 0;
}

/// A caller that names the direction must name it rightly, as on a real GPU.
int copy(int /*to_device*/, int /*from_device*/, void* to, const void* from, std::size_t length,
         opal_accelerator_transfer_type_t way) {
    if ((way == MCA_ACCELERATOR_TRANSFER_HTOD && (!on_device(to) || on_device(from))) ||
        (way == MCA_ACCELERATOR_TRANSFER_DTOH && (on_device(to) || !on_device(from)))) {
        return OPAL_ERR_BAD_PARAM;
    }
    std::memmove(reach(to), reach(from), length);
    return OPAL_SUCCESS;
}

int allocate(int /*device*/, void** address, std::size_t length) {
    const std::size_t offset = used.fetch_add((length | 0xffU) + 1);
    *address = addresses + offset;
    return offset + length <= capacity ? OPAL_SUCCESS : OPAL_ERR_OUT_OF_RESOURCE;
}

std::byte* reserve(int protection) {
    return static_cast<std::byte*>(
        mmap(nullptr, capacity, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

opal_accelerator_base_module_t* start() {
    addresses = reserve(PROT_NONE);
    contents = reserve(PROT_READ | PROT_WRITE);
    if (addresses == MAP_FAILED || contents == MAP_FAILED) {
        return nullptr;
    }
    const auto succeed = [](auto...) -> int { return OPAL_SUCCESS; };
    const auto refuse = [](auto...) -> int { return OPAL_ERR_NOT_IMPLEMENTED; };
    static opal_accelerator_base_module_t module{};
    module.check_addr = check_address;
    module.mem_copy = copy;
    module.mem_move = copy;
    module.mem_alloc = allocate;
    module.mem_release = succeed;
    module.host_register = succeed;
    module.host_unregister = succeed;
    module.get_device = refuse;
    module.get_device_pci_attr = refuse;
    module.get_address_range = refuse;
    // ob1 makes these for every accelerator, although it uses them only with other BTLs.
    module.create_stream = [](int, opal_accelerator_stream_t** stream) -> int {
        *stream = OBJ_NEW(opal_accelerator_stream_t);
        return OPAL_SUCCESS;
    };
    module.create_event = [](int, opal_accelerator_event_t** event, auto...) -> int {
        *event = OBJ_NEW(opal_accelerator_event_t);
        return OPAL_SUCCESS;
    };
#if OPAL_MAJOR_VERSION >= 6
    module.is_ipc_enabled = [] { return false; };
    module.num_devices = refuse;
    module.get_memkind = [](auto*) {};
#endif
    return &module;
}

void stop(opal_accelerator_base_module_t* /*module*/) {
    munmap(addresses, capacity);
    munmap(contents, capacity);
}

} // namespace

extern "C" {
[[gnu::visibility("default")]] opal_accelerator_base_component_t mca_accelerator_test_component = {
    .base_version = {OPAL_ACCELERATOR_BASE_VERSION_1_0_0, .mca_component_name = "test"},
    .accelerator_init = start,
    .accelerator_finalize = stop,
};
}
