// A simulated rank: an engine, the host that it calls back, a CPU that polls it, and its progress thread.
#pragma once

#include "ibring/counters.hpp"
#include "memory/pinned_memory.hpp"
#include "protocol/host.hpp"
#include "sim/cluster/helper.hpp"
#include "sim/fabric/fabric.hpp"

#include <optional>

namespace ibring::sim {

class Cluster;

struct ProcessSpec {
    Settings settings;
    std::vector<Port> ports{Port{}};
    std::size_t pin_limit = 256 * mib;
    std::uint64_t first_sequence = 0;
};

class Process final : private Host {
public:
    /// Throws the transport's Error.
    Process(Cluster& cluster, PeerId self, const ProcessSpec& spec);
    ~Process() override;

    [[nodiscard]] PeerId id() const { return node.id; }
    /// Neither dead nor leaving.
    [[nodiscard]] bool running() const { return stack_ && !leaving_; }
    [[nodiscard]] bool gone() const { return !stack_; }
    /// For a call by the program, which takes the engine back from the thread.
    Engine& engine();
    Peer& peer(PeerId other);
    /// Null if they are not talking.
    Session* session(PeerId other);

    std::size_t progress();
    void progress_for(std::uint8_t tag);
    /// Aborts unless the transport may call back now. `tag` is given for a message.
    void check_callback(std::optional<std::uint8_t> tag = {}) const;
    /// Has the next pass come soon. Call it after giving the transport work from outside `on_pass`.
    void wake();
    /// Computes for this long: it makes no call, and its thread takes over.
    void pause(Time span);
    /// As at a debugger's breakpoint: its thread does not run either.
    void stop(Time span);
    /// Aborts if the thread sleeps while anything could advance.
    void check_nothing_waits();
    [[nodiscard]] const Helper* helper() const {
        return stack_ && stack_->helper ? &*stack_->helper : nullptr;
    }
    /// Tears down politely, in the passes to come.
    void leave(bool job_is_ending = false);
    /// Vanishes between two passes.
    void kill();
    /// As munmap and mmap would.
    void replace_pages(std::byte* base, std::size_t length);

    /// Runs before each pass, and returns whether it did anything.
    std::function<bool()> on_pass = [] { return false; };
    std::function<void(Peer&, std::uint8_t tag, Bytes)> on_message = [](Peer&, std::uint8_t, Bytes) {};
    /// By default, a violation.
    std::function<void(Peer&, const Error&)> on_peer_failed;

    Node& node;
    const Settings settings;
    Counters counters;
    std::vector<Error> warnings;
    /// If set, the real time of every pass that finds work is added to it.
    Time* busy_time = nullptr;

private:
    struct Stack {
        Stack(Process& process, const ProcessSpec& spec, std::unique_ptr<PageWatch> page_watch);
        PageWatch* watch;
        FabricAdapter<SimFabric> fabric;
        PinnedMemory memory;
        Engine engine;
        std::optional<Helper> helper;
    };

    std::optional<std::vector<std::byte>> card_of(PeerId peer) override;
    std::string describe(PeerId peer) override;
    void peer_failed(Peer& peer, const Error& error) override;
    static void deliver(void* context, Peer& from, std::uint8_t tag, Bytes payload);

    [[nodiscard]] Log make_log();
    void schedule_pass(Time due);
    void pass();
    void end();

    Cluster& cluster_;
    Log log_;
    std::unique_ptr<Stack> stack_;
    Time next_pass_ = Time::max();
    Time paused_until_{};
    Time idle_gap_{};
    unsigned progress_depth_ = 0;
    std::optional<std::uint8_t> only_tag_; ///< Of the innermost pass.
    bool in_pass_ = false;
    bool leaving_ = false;
    bool doomed_ = false;
};

} // namespace ibring::sim
