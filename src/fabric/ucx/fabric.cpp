#include "fabric/ucx/fabric.hpp"

#include "fabric/ucx/link.hpp"
#include "fabric/ucx/registrar.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

namespace ibring::ucx {
namespace {

constexpr std::size_t least_send_depth = 16;
constexpr std::size_t longest_transfer = 1024 * mib;

std::uint64_t random_token() {
    std::random_device source;
    return std::uniform_int_distribution<std::uint64_t>(1)(source);
}

Address checked(Bytes bytes) {
    const auto address = decode_address(bytes);
    if (!address) {
        throw Error("ucx", "a peer's UCX address is malformed", "run the same build of ibring on every host");
    }
    return *address;
}

} // namespace

UcxFabric::UcxFabric(const Settings& settings, const Log& log, PeerId self)
    : log_(log), worker_(std::make_unique<Worker>()),
      registrar_(std::make_unique<UcxRegistrar>(*worker_, log_)),
      board_(std::make_unique<Switchboard>(Switchboard{*worker_, reports_, self})) {
    // No atomics: without an adapter UCP runs them at the target anyway, and with one they need not be atomic
    // towards the processor's.
    capabilities_.key_size = registrar_->key_size();
    capabilities_.completion_capacity = static_cast<std::uint32_t>(settings.cq_size);
    capabilities_.shared_receives = true;

    const std::size_t max_inline = settings.disable.inline_data ? 0 : settings.max_inline;
    const std::size_t max_transfer = settings.max_transfer == 0 ? longest_transfer : settings.max_transfer;
    traits_.max_inline = static_cast<std::uint32_t>(std::min<std::size_t>(max_inline, inline_capacity));
    traits_.send_depth = static_cast<std::uint32_t>(std::max(settings.send_depth, least_send_depth));
    traits_.max_transfer = static_cast<std::uint32_t>(std::min(max_transfer, longest_transfer));

    // Following UCX's "cma" transport honours UCX_TLS, and UCX has then made its peace with Yama.
    const bool cross_memory = std::ranges::count(worker_->transports(), "cma") != 0;
    process_.pid = cross_memory ? static_cast<std::uint64_t>(::getpid()) : 0;
    process_.token = random_token();
    process_.token_at = reinterpret_cast<std::uintptr_t>(&process_.token);
    address_ = encode(Address{process_, capabilities_.key_size, worker_->address()});

    listen<&UcxFabric::on_hello>(hello_message);
    listen<&UcxFabric::on_data>(data_message);
    if (log_.shows(Verbosity::connections)) {
        log_.write(fmt::format("UCX {} offers {}", ucp_get_version_string(),
                               fmt::join(worker_->transports(), ", ")));
    }
}

UcxFabric::~UcxFabric() {
    // Closing runs UCX's progress, which must open nothing new.
    ending_ = true;
    for (auto& link : links_) {
        link.reset();
    }
}

Registrar& UcxFabric::registrar() {
    return *registrar_;
}

bool UcxFabric::pins_pages() const {
    return worker_->adapters() != 0;
}

std::vector<Route> UcxFabric::routes(Bytes address) const {
    if (!address.empty() && !is_ucx_address(address)) {
        return {};
    }
    if (const std::size_t theirs = checked(address).key_size; theirs != capabilities_.key_size) {
        throw Error(
            "ucx",
            fmt::format("UCX keys take {} bytes here and {} at a peer", capabilities_.key_size, theirs),
            "name the same number of adapters in UCX_NET_DEVICES on every host");
    }
    return {Route{}};
}

void UcxFabric::connect(PeerId peer, Bytes address, Route /*route*/) {
    if (const auto known = link_of_.find(peer); known != link_of_.end()) {
        const auto& link = links_[known->second - 1];
        if (link == nullptr || (link->failed() && !link->announced())) {
            reports_.announce({.kind = Event::Kind::connect_failed,
                               .peer = peer,
                               .cause = "the link has ended, and the UCX fabric cannot replace it",
                               .remedy = unreachable_remedy});
        }
        return;
    }
    Link* link = open(peer, checked(address), true);
    if (link != nullptr && peer == board_->self) {
        link->announce();
    } else if (link != nullptr) {
        // The link is announced when this has been flushed, so that no message waits for UCX's own handshake.
        link->post({Verb::hello, {address_.data(), static_cast<std::uint32_t>(address_.size())}, {0, true}});
    }
}

Link* UcxFabric::open(PeerId peer, const Address& address, bool initiator) {
    LinkTraits traits = traits_;
    traits.name = process_.token + address.process.token;
    traits.initiator = initiator;
    const auto id = static_cast<LinkId>(links_.size() + 1);
    auto link = std::make_unique<Link>(*board_, id, peer, traits);
    if (peer != board_->self) {
        if (const auto cause = link->open(address, process_.pid != 0)) {
            reports_.announce({.kind = Event::Kind::connect_failed,
                               .peer = peer,
                               .cause = fmt::format("UCX cannot connect: {}", *cause),
                               .remedy = unreachable_remedy});
            return nullptr;
        }
        if (log_.shows(Verbosity::connections)) {
            log_.write(fmt::format("UCX link to rank {}, {} cross-memory attach",
                                   static_cast<std::uint32_t>(peer),
                                   link->uses_cross_memory() ? "with" : "without"));
        }
    }
    link_of_[peer] = id;
    return links_.emplace_back(std::move(link)).get();
}

template <void (UcxFabric::*handle)(PeerId, Bytes)>
void UcxFabric::listen(unsigned id) {
    const auto handler = [](void* argument, const void* header, std::size_t header_size, void* data,
                            std::size_t size, const ucp_am_recv_param_t* details) noexcept {
        auto& fabric = *static_cast<UcxFabric*>(argument);
        const bool eager = (details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0;
        if (PeerId peer = 0; header_size == sizeof peer && eager && !fabric.ending_) {
            std::memcpy(&peer, header, sizeof peer);
            (fabric.*handle)(peer, {static_cast<const std::byte*>(data), size});
        }
        return UCS_OK;
    };
    worker_->listen(id, handler, this);
}

void UcxFabric::on_hello(PeerId peer, Bytes bytes) {
    Link* link = nullptr;
    if (const auto known = link_of_.find(peer); known != link_of_.end()) {
        link = links_[known->second - 1].get(); // The two ends asked at once.
    } else if (const auto address = decode_address(bytes)) {
        link = open(peer, *address, false);
    }
    if (link != nullptr && !link->failed()) {
        link->announce();
    }
}

void UcxFabric::on_data(PeerId peer, Bytes message) {
    const auto known = link_of_.find(peer);
    Link* link = known == link_of_.end() ? nullptr : links_[known->second - 1].get();
    if (link == nullptr || (link->failed() && !link->announced())) {
        return;
    }
    link->announce(); // The answer to a hello can come before the hello's flush has ended.
    reports_.arrive(link->id(), message);
}

Link& UcxFabric::link(LinkId id) {
    return *links_.at(id - 1);
}

void UcxFabric::close(LinkId id) {
    // Out of the table first: closing runs UCX's progress, which may add to it.
    const std::unique_ptr<Link> closing = std::move(links_.at(id - 1));
}

std::optional<Target> UcxFabric::import_key(Link& link, Bytes key) {
    return link.import(key);
}

void UcxFabric::send(Link& link, Buffer buffer, Work work) {
    link.post({Verb::send, buffer, work});
}

void UcxFabric::write(Link& link, Buffer buffer, std::uint64_t address, const Target& target, Work work) {
    link.post({buffer.length == 0 ? Verb::probe : Verb::write, buffer, work, address, target});
}

void UcxFabric::read(Link& link, Buffer buffer, std::uint64_t address, const Target& target, Work work) {
    link.post({buffer.length == 0 ? Verb::probe : Verb::read, buffer, work, address, target});
}

void UcxFabric::atomic(Link& link, Buffer /*buffer*/, std::uint64_t /*address*/, const Target& /*target*/,
                       AtomicOperands /*operands*/, Work work) {
    link.reject(work, "the UCX fabric has no atomics");
}

std::size_t UcxFabric::poll(Rail /*rail*/, std::span<Completion> completions) {
    ucp_worker_progress(worker_->get());
    if (!board_->busy.empty()) {
        advance_links();
    }
    return reports_.take(completions);
}

void UcxFabric::advance_links() {
    // By index: a link that fails runs UCX's progress, which may make others busy.
    std::vector<Link*>& busy = board_->busy;
    for (std::size_t index = 0; index < busy.size();) {
        if (busy[index]->advance()) {
            ++index;
        } else {
            busy[index] = busy.back();
            busy.pop_back();
        }
    }
}

} // namespace ibring::ucx
