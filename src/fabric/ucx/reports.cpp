#include "fabric/ucx/reports.hpp"

#include <algorithm>

namespace ibring::ucx {

std::optional<Event> Reports::next_event() {
    if (events_.empty()) {
        return std::nullopt;
    }
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
}

std::size_t Reports::take_some(std::span<Completion> out) {
    const std::size_t count = std::min(out.size(), completions_.size());
    const auto end = completions_.begin() + static_cast<std::ptrdiff_t>(count);
    std::copy(completions_.begin(), end, out.begin());
    completions_.erase(completions_.begin(), end);
    return count;
}

void Reports::post(std::span<const Receive> receives) {
    buffers_.insert(buffers_.end(), receives.begin(), receives.end());
    for (; !waiting_.empty() && !buffers_.empty(); waiting_.pop_front()) {
        place(waiting_.front().link, waiting_.front().message);
    }
}

void Reports::arrive(LinkId link, Bytes message) {
    if (buffers_.empty()) {
        waiting_.push_back({link, {message.begin(), message.end()}});
    } else {
        place(link, message);
    }
}

void Reports::place(LinkId link, Bytes message) {
    const Receive receive = buffers_.back();
    buffers_.pop_back();
    if (message.size() > receive.buffer.length) {
        complete({receive.id, link, 0, WorkStatus::rejected, "a message is longer than its receive buffer"});
        return;
    }
    std::copy(message.begin(), message.end(), receive.buffer.data);
    complete({receive.id, link, static_cast<std::uint32_t>(message.size()), WorkStatus::ok, nullptr});
}

void Reports::forget(LinkId link) {
    std::erase_if(events_, [link](const Event& event) { return event.link == link; });
}

} // namespace ibring::ucx
