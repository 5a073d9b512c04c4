// Messages arrive exactly once, in order, and as they were sent.
#include "sim/fabric/check.hpp"
#include "sim/workload/application.hpp"
#include "sim/workload/scenario.hpp"

#include <algorithm>

namespace ibring::sim {

std::vector<std::byte> Application::random_payload() {
    const std::size_t limit = process.settings.eager_limit;
    const std::size_t length = random_.one_in(limit > 16 * kib ? 128 : 16)
                                   ? limit - random_.below(9)
                                   : random_.skewed(std::min(limit, 16 * kib));
    const Bytes content = noise(length, random_.next());
    std::vector<std::byte> bytes(content.begin(), content.end());
    if (random_.one_in(4)) {
        // Real records, at offsets where records may start: the best imitation that there is.
        for (std::size_t offset = 8 * random_.below(8); offset < length;) {
            const Bytes record = scenario_.overheard();
            const std::size_t fits = std::min(record.size(), length - offset);
            std::copy_n(record.begin(), fits, &bytes[offset]);
            offset += fits / 8 * 8 + 8 * random_.between(1, 2);
        }
    }
    return bytes;
}

bool Application::try_send(PeerId to, Expected& expected) {
    const Bytes bytes = expected.bytes;
    const std::size_t cut = random_.below(std::min<std::size_t>(bytes.size(), 64) + 1);
    Engine& engine = process.engine();
    if (!Engine::try_express(peer(to), expected.tag, bytes.first(cut), bytes.subspan(cut)) &&
        !engine.try_send(peer(to), expected.tag, bytes.first(cut), bytes.subspan(cut))) {
        return false;
    }
    scenario_[to].neighbours_[process.id()].inbox.push_back(std::move(expected));
    return true;
}

void Application::send(PeerId to, std::vector<std::byte> bytes, std::function<void()> on_arrival) {
    const auto tag = random_.one_in(3) ? common_tag : static_cast<std::uint8_t>(random_.next());
    Expected expected{tag, std::move(bytes), std::move(on_arrival)};
    process.node.network.trace("rank {} sends {} bytes, tag {}, to rank {}", process.id(),
                               expected.bytes.size(), expected.tag, to);
    if (random_.one_in(2) && try_send(to, expected)) {
        return;
    }
    auto& message = begin<Message>(to, "message", [this](Status status) {
        require(status == Status::ok || status == Status::peer_failed,
                "rank {}'s message ended with status {}", process.id(), static_cast<int>(status));
    });
    const auto cut =
        expected.bytes.begin() + static_cast<std::ptrdiff_t>(random_.below(expected.bytes.size() + 1));
    message.bytes[0].assign(expected.bytes.begin(), cut);
    message.bytes[1].assign(cut, expected.bytes.end());
    message.parts = {message.bytes[0], message.bytes[1]};
    message.tag = expected.tag;
    scenario_[to].neighbours_[process.id()].inbox.push_back(std::move(expected));
    if (process.engine().send(peer(to), message)) {
        pending_.erase(&message);
    }
}

void Application::receive(Peer& from, std::uint8_t tag, Bytes payload) {
    process.node.network.trace("rank {} receives {} bytes, tag {}, from rank {}", process.id(),
                               payload.size(), tag, from.id);
    Neighbour& sender = neighbours_.at(from.id);
    require(sender.peer == nullptr || sender.peer == &from, "rank {} has two Peers for rank {}", process.id(),
            from.id);
    sender.peer = &from;
    require(!sender.inbox.empty(), "rank {} got a message that rank {} has not sent, or got it twice",
            process.id(), from.id);
    const Expected expected = std::move(sender.inbox.front());
    sender.inbox.pop_front();
    require(tag == expected.tag && same_bytes(payload, expected.bytes),
            "rank {} got a wrong message from rank {}: {} bytes with tag {}, where {} with tag {} were due",
            process.id(), from.id, payload.size(), tag, expected.bytes.size(), expected.tag);
    scenario_.advanced();
    if (expected.on_arrival) {
        expected.on_arrival();
    }
    dawdle();
    require(same_bytes(payload, expected.bytes), "rank {}'s payload changed during its callback",
            process.id());
}

} // namespace ibring::sim
