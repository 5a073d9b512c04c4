// An open device.
#pragma once

#include "adapter/event_queue.hpp"

namespace model {

struct Device : ibv_device {
    PortId first_port;
    /// Vendors' libraries look past the end of a device, and must find nothing of theirs.
    std::array<std::byte, 256> padding;
};

class Context : public verbs_context {
public:
    explicit Context(Device& device);

    static Context& of(ibv_context* opened) { return *static_cast<Context*>(verbs_get_ctx(opened)); }

    /// The properties of the device as a whole.
    [[nodiscard]] const Port& traits() const { return subnet().ports[first_port]; }
    [[nodiscard]] std::optional<PortId> port(unsigned number) const;
    /// Whether the driver would accept the address.
    [[nodiscard]] bool accepts(const ibv_ah_attr& address) const;

    /// Raises events for what has happened to the device and its ports since the last call.
    void report_changes();

    const PortId first_port;
    EventQueue<ibv_async_event> events;

private:
    std::array<std::uint32_t, ports_per_device> state_changes_{};
    std::array<bool, ports_per_device> down_{};
    bool failed_ = false;
};

} // namespace model
