// Inputs for a live transport on the simulated fabric. Rank 0 is the victim; rank 1 says what the input says.
#include "fuzz/targets.hpp"
#include "sim/cluster/impostor.hpp"
#include "sim/cluster/job.hpp"

#include <algorithm>

namespace ibring::fuzz {
namespace {

using namespace sim;

constexpr std::size_t region_size = 2 * small_page;
constexpr std::byte secret{0x5e};
constexpr std::byte open_byte{0x11};

/// Reads past the end as zeros.
class Input {
public:
    explicit Input(Bytes bytes) : rest_(bytes) {}

    [[nodiscard]] bool empty() const { return rest_.empty(); }
    Bytes take(std::size_t most) {
        const Bytes taken = rest_.first(std::min(most, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return taken;
    }
    std::uint8_t byte() { return empty() ? 0 : std::to_integer<std::uint8_t>(take(1)[0]); }

private:
    Bytes rest_;
};

/// Two ranks, each with a source, a put target and a window that lie between secret pages.
class Stage {
public:
    explicit Stage(std::uint8_t choices) : job(2, small_spec(), model_for(choices)) {
        job.cluster.network.tolerates_rejections = true;
        for (PeerId rank = 0; rank < 2; ++rank) {
            job[rank].on_peer_failed = [](Peer&, const Error&) {};
            job[rank].node.registry.refuses_user_memory = (choices & 4) != 0;
            memory_[rank] = job.buffer(7 * region_size, secret);
            for (const RegionUse use : {RegionUse::source, RegionUse::put_target, RegionUse::window}) {
                const auto part = slice(rank, 2 * static_cast<std::size_t>(use) + 1);
                std::ranges::fill(part, open_byte);
                const Handle& handle = handles.emplace_back(
                    job[rank].engine().offer(part.data(), part.size(), use, nullptr)->handle);
                learn(handle.offer, handle.base, handle.key);
            }
        }
        local_ = job.buffer(region_size, {});
    }

    void learn(std::uint64_t name, std::uint64_t address, const RemoteKey& key) {
        std::uint64_t first_word = 0;
        std::memcpy(&first_word, key.data(), sizeof first_word);
        values_.insert(values_.end(), {name, address, first_word});
    }

    /// A fuzzer cannot guess names, addresses and keys. A word whose top byte is 0xfe stands for one of
    /// them, chosen by the next byte, plus its low 16 bits as a signed offset.
    [[nodiscard]] std::vector<std::byte> resolve(Bytes bytes) const {
        std::vector<std::byte> resolved(bytes.begin(), bytes.end());
        for (std::size_t offset = 0; offset + 8 <= resolved.size(); offset += 8) {
            std::uint64_t word = 0;
            std::memcpy(&word, &resolved[offset], 8);
            if (word >> 56 == 0xfe) {
                word = values_[(word >> 48 & 0xff) % values_.size()] +
                       static_cast<std::uint64_t>(static_cast<std::int16_t>(word));
                std::memcpy(&resolved[offset], &word, 8);
            }
        }
        return resolved;
    }

    /// Rank 0 gets, puts or adds.
    void start(std::uint8_t choice, const Handle& handle) {
        if (choice % 3 == 0) {
            outcomes_.push_back(&job.start(0, 1, {.value = 1}, handle).outcome);
        } else {
            const auto direction = choice % 3 == 1 ? Transfer::Direction::get : Transfer::Direction::put;
            outcomes_.push_back(
                &job.start(0, 1, direction, local_.first(choice * region_size / 255), handle).outcome);
        }
    }

    void check() {
        job[0].engine().abandon(job[0].peer(1));
        job.cluster.run_for(20us);
        require(std::ranges::all_of(outcomes_, [](const auto* outcome) { return outcome->has_value(); }),
                "an operation never ended");
        for (PeerId rank = 0; rank < 2; ++rank) {
            for (const std::size_t index : {0, 1, 2, 4, 6}) {
                const Bytes part = slice(rank, index);
                require(part[0] == (index == 1 ? open_byte : secret) &&
                            same_bytes(part.first(region_size - 1), part.subspan(1)),
                        "memory was written that was not offered for it");
            }
        }
    }

    [[nodiscard]] Bytes local() const { return local_; }

    Job job;
    std::vector<Handle> handles; ///< Rank 0's three, then rank 1's.

private:
    static ProcessSpec small_spec() {
        ProcessSpec spec;
        Settings& settings = spec.settings;
        settings.eager_limit = 512;
        settings.ring_size = 2 * kib;
        settings.ring_threshold = 2;
        settings.link_threshold = 0;
        settings.burst_limit = small_page / 2;
        settings.chunk_size = small_page;
        settings.pipeline_depth = 2;
        settings.cache = CacheMode::off;
        return spec;
    }

    static Model model_for(std::uint8_t choices) {
        Model model{std::array{infiniband, roce, shared_memory, infiniband}[choices & 3]};
        model.device.key_size = sizeof(WireKey);
        model.device.max_inline = Impostor::max_inline;
        return model;
    }

    [[nodiscard]] std::span<std::byte> slice(PeerId rank, std::size_t index) const {
        return memory_[rank].subspan(index * region_size, region_size);
    }

    std::array<std::span<std::byte>, 2> memory_;
    std::span<std::byte> local_;
    std::vector<std::uint64_t> values_;
    std::vector<const std::optional<Status>*> outcomes_;
};

bool has_secret(Bytes bytes) {
    return std::ranges::find(bytes, secret) != bytes.end();
}

void require_no_secret(const QueuePair& from, Bytes sent) {
    const auto record = wire::take<wire::QueueHeader>(sent);
    const wire::Header* header = record ? &record->header : nullptr;
    if (from.node.id == 0 && header != nullptr && header->kind == wire::Kind::copy_data &&
        header->length <= sent.size()) {
        constexpr std::ptrdiff_t run = 4; // A name or an address may hold the byte by chance.
        require(std::ranges::search_n(sent.first(header->length), run, secret).empty(),
                "memory was sent that was not offered");
    }
}

void play(Input& input, Stage& stage, Impostor& impostor) {
    const std::uint8_t step = input.byte();
    const std::uint8_t detail = input.byte();
    const std::vector<std::byte> bytes = stage.resolve(input.take(input.byte()));
    wire::QueueHeader header = impostor.header(static_cast<wire::Kind>(detail % 128), bytes.size());
    const bool by_datagram = detail >= 128;
    const std::uint32_t claimed = step / 32 * 2;
    header.header.sequence += step / 8 % 4;
    header.header.released = header.header.credits = header.received = header.control = claimed;
    switch (step % 8) {
    case 0:
        return by_datagram ? impostor.send_datagram(header, bytes) : impostor.send(header, bytes);
    case 1:
        return impostor.append_to_ring(header.header, bytes);
    case 2:
        return by_datagram ? impostor.send_datagram_bytes(bytes) : impostor.send_bytes(bytes);
    case 3:
        return impostor.scribble_on_ring(bytes);
    case 4:
        return impostor.scribble_on_mailbox(bytes);
    case 5:
        return impostor.report({detail, detail, claimed, claimed, bytes.size() % 2});
    case 6:
        stage.job.send(0, 1, detail);
        return;
    default:
        return stage.start(detail, stage.handles[3 + step / 8 % 3]);
    }
}

} // namespace

void card(Bytes input) {
    Job job(1);
    try {
        if (job[0].engine().add_peer(1, input) != nullptr) {
            require(same_bytes(input.first(6), Bytes(job.cluster.card_of(0)).first(6)),
                    "a card of another version was accepted");
        }
    } catch (const Error& error) {
        require(!error.cause().empty() && !error.remedy().empty(), "an error lacks its cause or its remedy");
    }
}

/// Rank 0 uses handles that it was never given, against an honest rank 1.
void handle(Bytes bytes) {
    Input input(bytes);
    Stage stage(input.byte());
    for (int steps = 0; steps < 8 && !input.empty(); ++steps) {
        const std::uint8_t choice = input.byte();
        Handle forged{};
        const std::vector<std::byte> content = stage.resolve(input.take(stage.job[0].engine().handle_size()));
        std::ranges::copy(content, reinterpret_cast<std::byte*>(&forged));
        // A key reaches its whole registration, so only the real ones of the three regions are on offer.
        if (std::ranges::none_of(stage.handles, [&](const Handle& real) { return real.key == forged.key; })) {
            forged.key = {};
        }
        stage.start(choice, forged);
        stage.job.cluster.run_for(50us);
    }
    require(!has_secret(stage.local()), "memory was read that was not offered");
    stage.check();
}

/// Steps of three bytes (what, a detail, a length) and that many more: records by queue, datagram or ring,
/// sealed or raw; reports; and operations of the victim's own, for later records to answer.
void records(Bytes bytes) {
    Input input(bytes);
    const std::uint8_t choices = input.byte();
    Stage stage(choices);
    Job& job = stage.job;
    if ((choices & 8) != 0) {
        job.warm_up(1, 0, true);
        job.warm_up(0, 1, (choices & 16) != 0);
        job.cluster.run_for(50us);
        const Mailbox& mailbox = job[1].session(0)->carrier()->mailbox();
        stage.learn(0, mailbox.address(), mailbox.key());
    }
    job[0].on_message = [&](Peer&, std::uint8_t, Bytes payload) {
        require(payload.size() <= job[0].settings.eager_limit, "a message is over the eager limit");
        job[0].progress();
    };
    if (!has_secret(bytes)) { // Otherwise the input itself may have put it into the window.
        job.cluster.network.tap = require_no_secret;
    }
    Impostor impostor(job[1], job[0]);
    job.send(0, 1);
    for (int steps = 0; steps < 24 && !input.empty(); ++steps) {
        job.cluster.run_for(10us);
        play(input, stage, impostor);
    }
    job.cluster.run_for(50us);
    stage.check();
}

} // namespace ibring::fuzz
