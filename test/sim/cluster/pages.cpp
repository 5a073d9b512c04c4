#include "sim/cluster/pages.hpp"

#include "sim/fabric/random.hpp"

#include <algorithm>
#include <vector>

namespace ibring::sim {

std::span<const std::byte> noise(std::size_t length, std::uint64_t variant) {
    static const std::vector<std::byte> pool = [] {
        Random random(0);
        std::vector<std::byte> bytes(2 * noise_size);
        std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random.next()); });
        for (std::size_t run = 0; run < 64; ++run) {
            std::fill_n(&bytes[random.below(noise_size)], 200, run % 2 == 0 ? std::byte{0} : std::byte{0xff});
        }
        return bytes;
    }();
    return std::span(pool).subspan(variant % noise_size, length);
}

} // namespace ibring::sim
