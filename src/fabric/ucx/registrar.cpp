#include "fabric/ucx/registrar.hpp"

#include "fabric/ucx/wire.hpp"
#include "ibring/settings.hpp"

#include <fmt/format.h>

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

namespace ibring::ucx {
namespace {

// Open MPI needs one handle size for the whole job, so it cannot follow each host's devices closely.
// This one holds a shared segment's key and those of four adapters.
constexpr std::size_t usual_key_size = 96;
// When System V segments run out UCX turns to POSIX ones, whose keys are longer by this much.
constexpr std::size_t key_growth = 12;

/// What the kernel has charged this process for pages that devices pin.
std::size_t pinned_bytes() {
    std::ifstream status("/proc/self/status");
    std::size_t kibibytes = 0;
    for (std::string word; status >> word;) {
        if (word == "VmPin:") {
            status >> kibibytes;
            break;
        }
    }
    return kibibytes * kib;
}

} // namespace

UcxRegistrar::UcxRegistrar(const Worker& worker, const Log& log) : worker_(worker), log_(log) {
    Registration trial;
    if (const int error = map(nullptr, 1, Access::all, trial); error != 0) {
        throw Error("ucx", last_refusal_,
                    error == EOVERFLOW ? "name fewer adapters in UCX_NET_DEVICES"
                                       : "check the room in /dev/shm, and 'ulimit -l'");
    }
    UcxRegistrar::deregister(trial);
    if (last_key_size_ + key_growth <= usual_key_size) {
        key_size_ = usual_key_size;
    }
    pins_per_page_ = measure_pins_per_page();
}

/// Each adapter that UCX uses pins every registered page. UCP does not say how many there are; the kernel
/// does.
std::size_t UcxRegistrar::measure_pins_per_page() {
    const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
    const Owned<void, std::free> memory(std::aligned_alloc(page, page));
    const std::size_t before = pinned_bytes();
    Registration trial;
    if (map(static_cast<std::byte*>(memory.get()), page, Access::all, trial) != 0) {
        throw Error("ucx", last_refusal_, "raise 'ulimit -l'");
    }
    const std::size_t after = std::max(pinned_bytes(), before);
    UcxRegistrar::deregister(trial);
    return (after - before) / page;
}

int UcxRegistrar::register_memory(std::byte* base, std::size_t length, Access access, RailSet /*rails*/,
                                  Registration& out) {
    return base == nullptr ? EINVAL : map(base, length, access, out);
}

int UcxRegistrar::allocate(std::size_t length, Access access, RailSet /*rails*/, Registration& out) {
    const int error = map(nullptr, length, access, out);
    if (error == 0) {
        std::memset(out.base, 0, length); // UCX may have taken it from the heap.
    }
    return error;
}

void UcxRegistrar::deregister(Registration& registration) noexcept {
    if (registration.native != nullptr) {
        ucp_mem_unmap(worker_.context(), static_cast<ucp_mem_h>(registration.native));
        registration.native = nullptr;
    }
}

std::size_t UcxRegistrar::charges_per_page(RailSet /*rails*/) const {
    return std::max<std::size_t>(pins_per_page_, 1);
}

int UcxRegistrar::map(std::byte* base, std::size_t length, Access access, Registration& out) {
    LogCapture captured;
    const bool allocating = base == nullptr;
    const auto failure = [&](ucs_status_t status) {
        return refuse(status == UCS_ERR_NO_MEMORY ? ENOMEM : EIO,
                      fmt::format("UCX cannot {} {} bytes: {}", allocating ? "allocate" : "register", length,
                                  captured.explain(status)));
    };

    ucp_mem_map_params_t parameters{};
    parameters.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                            UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    parameters.address = base;
    parameters.length = length;
    parameters.flags = allocating ? UCP_MEM_MAP_ALLOCATE : 0;
    parameters.memory_type = UCS_MEMORY_TYPE_HOST;
    ucp_mem_h raw = nullptr;
    if (const ucs_status_t status = ucp_mem_map(worker_.context(), &parameters, &raw); status != UCS_OK) {
        return failure(status);
    }
    const auto unmap = [this](ucp_mem_h handle) { ucp_mem_unmap(worker_.context(), handle); };
    std::unique_ptr<ucp_mem, decltype(unmap)> memory(raw, unmap);

    if (allocating) {
        ucp_mem_attr_t attributes{};
        attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
        if (const ucs_status_t status = ucp_mem_query(raw, &attributes); status != UCS_OK) {
            return failure(status);
        }
        base = static_cast<std::byte*>(attributes.address);
    }

    void* packed = nullptr;
    std::size_t packed_size = 0;
    if (const ucs_status_t status = ucp_rkey_pack(worker_.context(), raw, &packed, &packed_size);
        status != UCS_OK) {
        return failure(status);
    }
    const Owned<void, ucp_rkey_buffer_release> packed_owner(packed);
    const Key key{{reinterpret_cast<std::uintptr_t>(base), length, access},
                  allocating,
                  {static_cast<const std::byte*>(packed), packed_size}};
    last_key_size_ = encoded_size(key);
    if (last_key_size_ > key_size_) {
        return refuse(EOVERFLOW, fmt::format("a UCX key takes {} bytes, and there is room for {}",
                                             last_key_size_, key_size_));
    }

    out.base = base;
    out.length = length;
    out.native = memory.release();
    encode(key, out.remote_key);
    return 0;
}

int UcxRegistrar::refuse(int error, std::string why) {
    last_refusal_ = std::move(why);
    if (log_.shows(Verbosity::transfers)) {
        log_.write(last_refusal_);
    }
    return error;
}

} // namespace ibring::ucx
