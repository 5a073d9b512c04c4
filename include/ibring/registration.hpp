// Registered memory, as the fabrics provide it and the layers above use it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ibring {

/// A rail is one local port. Rail 0 is the nearest.
using Rail = std::uint8_t;
inline constexpr std::size_t max_rails = 4;

/// A set of rails, one bit each. Bits beyond the fabric's rails are ignored.
using RailSet = std::uint8_t;
inline constexpr RailSet all_rails = (1U << max_rails) - 1;
constexpr RailSet only(Rail rail) {
    return static_cast<RailSet>(1U << rail);
}

/// Local reading is always allowed. Remote writes and atomics are only asked for with `local_write`.
enum class Access : std::uint8_t {
    local_read = 0,
    local_write = 1,
    remote_read = 2,
    remote_write = 4,
    remote_atomic = 8,
    /// The CPU polls this memory, or a later request vouches for writes to it. Any other memory is read only
    /// after its own completion, so the device may place its bytes in any order.
    ordered = 16,
    all = 31,
};
constexpr Access operator|(Access a, Access b) {
    return static_cast<Access>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}
constexpr bool allows(Access held, Access wanted) {
    return (held | wanted) == held;
}

/// What a peer needs to reach a registration on any of its rails. The fabric defines the content,
/// and uses the first Capabilities::key_size bytes.
inline constexpr std::size_t max_key_size = 208;
using RemoteKey = std::array<std::byte, max_key_size>;

struct Registration {
    std::byte* base = nullptr;
    std::size_t length = 0;
    std::array<std::uint32_t, max_rails> local_keys{};
    void* native = nullptr; ///< The fabric's own.
    RemoteKey remote_key{};
};

/// The part of a fabric that pins memory. Calls that return `int` give 0 or an errno value.
class Registrar {
public:
    virtual ~Registrar() = default;

    /// Registers exactly these bytes on all the given rails, or on none.
    virtual int register_memory(std::byte* base, std::size_t length, Access access, RailSet rails,
                                Registration& out) = 0;
    /// Also frees what `allocate` made.
    virtual void deregister(Registration& registration) noexcept = 0;

    /// How many times the kernel charges a page that is registered on these rails: once per device.
    [[nodiscard]] virtual std::size_t charges_per_page(RailSet rails) const = 0;

    /// True when the transport's own buffers must come from `allocate`.
    [[nodiscard]] virtual bool provides_memory() const { return false; }
    /// Makes zeroed, page-aligned, registered memory.
    virtual int allocate(std::size_t /*length*/, Access /*access*/, RailSet /*rails*/,
                         Registration& /*out*/) {
        return -1;
    }

    /// The NUMA node (the kernel's number) that a rail's buffers belong on, or -1 for no preference.
    [[nodiscard]] virtual int numa_node(Rail /*rail*/) const { return -1; }
};

} // namespace ibring
