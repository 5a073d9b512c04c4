// How a transfer's local bytes reach the device: from the cache, by copying, or pinned chunk by chunk.
#pragma once

#include "protocol/context.hpp"

namespace ibring {

/// A source's first chunk is pinned before anyone asks, and is small, so that the wire starts early.
inline constexpr std::size_t first_chunk_size = 128 * kib;

/// Whether copying a buffer beats registering it at both ends. `registering` is the cost at one, undoing
/// included.
bool copying_is_quicker(std::size_t length, std::uint32_t megabits, const LinearCost& registering);

class Pinning {
public:
    struct Choice {
        Pin whole;
        bool copy = false; ///< With neither, the buffer is pinned in chunks.
    };

    /// Sources and sinks each have half of the budget for their chunks. With one share, two ranks that read
    /// from each other could fill it with sinks, and have nothing left for the sources.
    enum class Role : std::uint8_t { offered, local };

    /// A chunk that is pinned for one transfer, and counted against its role's share.
    class Chunk {
    public:
        Chunk() = default;
        explicit operator bool() const { return bool(pin_); }
        [[nodiscard]] const Registration& registration() const { return pin_.registration(); }

    private:
        friend Pinning;
        struct Refund {
            std::size_t charge;
            void operator()(std::size_t* account) const { *account -= charge; }
        };
        Pin pin_;
        std::unique_ptr<std::size_t, Refund> account_;
    };

    explicit Pinning(Context& context);

    /// Small enough for a full pipeline each way to fit the pin budget.
    [[nodiscard]] std::size_t chunk_size() const { return chunk_size_; }
    void note_speed(std::uint32_t megabits) { megabits_ = std::max(megabits_, megabits); }

    /// Whether copying a buffer that is not registered is quicker than registering it at both ends.
    [[nodiscard]] bool prefers_copy(std::size_t length) const;
    /// Whether a core copies faster than the wire carries, so that the copies at both ends cost no time.
    [[nodiscard]] bool wire_hides_copies() const;
    /// Counts one use of the buffer.
    Choice choose(std::byte* base, std::size_t length, Access access);
    /// Empty if refused.
    Chunk pin_chunk(Role role, std::byte* base, std::size_t length, Access access);

private:
    Context& context_;
    std::size_t chunk_size_;
    std::uint32_t megabits_ = 1;
    std::array<std::size_t, 2> charged_{}; ///< By role.
};

} // namespace ibring
