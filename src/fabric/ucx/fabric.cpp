#include "fabric/ucx/fabric.hpp"

#include "fabric/ucx/link.hpp"
#include "fabric/ucx/registrar.hpp"
#include "fabric/ucx/wakeup.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace ibring::ucx {
namespace {

constexpr std::size_t longest_transfer = 1024 * mib;
// No event tells of a peer that exits during the handshake, so a sleeper looks this often.
constexpr std::chrono::milliseconds connecting_interval{100};

Address checked(Bytes bytes) {
    const auto address = decode_address(bytes);
    if (!address) {
        throw Error("ucx", "a peer's UCX address is malformed", "run the same build of ibring on every host");
    }
    return *address;
}

} // namespace

UcxFabric::UcxFabric(const Settings& settings, const Log& log, PeerId self)
    : log_(log), worker_(std::make_unique<Worker>()), wakeup_(std::make_unique<Wakeup>(*worker_)),
      registrar_(std::make_unique<UcxRegistrar>(*worker_, log_)),
      context_(std::make_unique<LinkContext>(LinkContext{*worker_, reports_, self, process_})) {
    // No atomics: without an adapter UCP runs them at the target anyway, and with one they need not be atomic
    // towards the processor's.
    capabilities_.key_size = registrar_->key_size();
    capabilities_.completion_capacity = static_cast<std::uint32_t>(settings.cq_size);
    capabilities_.shared_receives = true;
    capabilities_.pins_pages = registrar_->pins_pages();

    const std::size_t max_inline = settings.disable.inline_data ? 0 : settings.max_inline;
    const std::size_t max_transfer = settings.max_transfer == 0 ? longest_transfer : settings.max_transfer;
    traits_.max_inline = static_cast<std::uint32_t>(std::min<std::size_t>(max_inline, inline_capacity));
    capabilities_.max_inline = traits_.max_inline;
    traits_.send_depth = static_cast<std::uint32_t>(settings.send_depth);
    traits_.max_transfer = static_cast<std::uint32_t>(std::min(max_transfer, longest_transfer));

    // With its "cma" transport allowed, UCX has told Yama to let other processes attach.
    if (worker_->shared_transports().cma) {
        process_.token_at = reinterpret_cast<std::uintptr_t>(&process_.token);
    }
    address_ = encode(Address{process_, capabilities_.key_size, worker_->address()});

    listen<HelloHeader, &UcxFabric::on_hello>(hello_message);
    listen<DataHeader, &UcxFabric::on_data>(data_message);
    listen<Receipt, &UcxFabric::on_receipt>(receipt_message);
    if (log_.shows(Verbosity::connections)) {
        log_.write(fmt::format("UCX {}, {} an adapter", ucp_get_version_string(),
                               capabilities_.pins_pages ? "with" : "without"));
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
    wake_if_armed();
    if (link_of_.contains(peer)) {
        if (find(peer) == nullptr) {
            reports_.announce({.kind = Event::Kind::connect_failed,
                               .peer = peer,
                               .cause = "the link has ended, and the UCX fabric cannot replace it",
                               .remedy = unreachable_remedy,
                               .final = true});
        }
        return;
    }
    Link& link = open(peer, checked(address), true);
    if (peer == context_->self) {
        link.announce();
    } else {
        // The link is announced when this has been flushed, so that no message waits for UCX's own handshake.
        link.post({Verb::hello, {address_.data(), static_cast<std::uint32_t>(address_.size())}, {0, true}});
    }
}

Link& UcxFabric::open(PeerId peer, const Address& address, bool initiator) {
    LinkTraits traits = traits_;
    traits.name = process_.token + address.process.token;
    traits.initiator = initiator;
    const auto id = static_cast<LinkId>(links_.size() + 1);
    Link& link = *links_.emplace_back(std::make_unique<Link>(*context_, id, peer, traits));
    link_of_[peer] = id;
    if (peer != context_->self) {
        link.open(address);
        if (log_.shows(Verbosity::connections) && !link.failed()) {
            log_.write(fmt::format("UCX link to rank {}, {} cross-memory attach",
                                   static_cast<std::uint32_t>(peer),
                                   link.uses_cross_memory() ? "with" : "without"));
        }
    }
    return link;
}

/// Null if there has been none, or if it is over for the protocol.
Link* UcxFabric::find(PeerId peer) const {
    const auto known = link_of_.find(peer);
    Link* link = known == link_of_.end() ? nullptr : links_[known->second - 1].get();
    return link == nullptr || link->never_connected() ? nullptr : link;
}

template <typename Header, void (UcxFabric::*handle)(const Header&, Bytes)>
void UcxFabric::listen(unsigned id) {
    const auto handler = [](void* argument, const void* header_bytes, std::size_t header_size, void* data,
                            std::size_t size, const ucp_am_recv_param_t* details) noexcept {
        auto& fabric = *static_cast<UcxFabric*>(argument);
        const bool eager = (details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0;
        if (Header header{}; header_size == sizeof header && eager && !fabric.ending_) {
            std::memcpy(&header, header_bytes, sizeof header);
            (fabric.*handle)(header, {static_cast<const std::byte*>(data), size});
        }
        return UCS_OK;
    };
    worker_->listen(id, handler, this);
}

// The link is announced even if the peer has exited since: its messages are here, and must be delivered.
void UcxFabric::on_hello(const HelloHeader& header, Bytes bytes) {
    if (const auto address = decode_address(bytes); address && !link_of_.contains(header.sender)) {
        open(header.sender, *address, false);
    }
    if (Link* link = find(header.sender)) {
        link->announce();
    }
}

void UcxFabric::on_data(const DataHeader& header, Bytes bytes) {
    if (Link* link = find(header.sender)) {
        link->announce(); // The answer to a hello can come before the hello's flush has ended.
        link->receive(header, bytes);
    }
}

void UcxFabric::on_receipt(const Receipt& receipt, Bytes /*bytes*/) {
    if (Link* link = find(receipt.sender)) {
        link->receive(receipt);
    }
}

Link& UcxFabric::link(LinkId id) {
    return *links_.at(id - 1);
}

void UcxFabric::close(LinkId id) {
    wake_if_armed();
    worker_->drain(); // What the peer sent before it left is still delivered.
    // Out of the table first: closing runs UCX's progress, which may add to it.
    const std::unique_ptr<Link> closing = std::move(links_.at(id - 1));
}

std::optional<Target> UcxFabric::import_key(Link& link, Bytes key) {
    std::optional<Target> target = link.import(key);
    if (link.failed()) {
        wake_if_armed();
    }
    return target;
}

void UcxFabric::post_shared_receives(Rail /*rail*/, std::span<const Receive> receives) {
    reports_.post(receives);
    if (reports_.has_any()) {
        wake_if_armed();
    }
}

void UcxFabric::post(Link& link, const Request& request) {
    link.post(request);
    wake_if_armed();
}

void UcxFabric::send(Link& link, Buffer buffer, Work work) {
    post(link, {Verb::send, buffer, work});
}

void UcxFabric::write(Link& link, Buffer buffer, std::uint64_t address, const Target& target, Work work) {
    post(link, {buffer.length == 0 ? Verb::probe : Verb::write, buffer, work, address, target});
}

void UcxFabric::read(Link& link, Buffer buffer, std::uint64_t address, const Target& target, Work work) {
    post(link, {buffer.length == 0 ? Verb::probe : Verb::read, buffer, work, address, target});
}

void UcxFabric::atomic(Link& link, Buffer /*buffer*/, std::uint64_t /*address*/, const Target& /*target*/,
                       AtomicOperands /*operands*/, Work work) {
    link.reject(work, "the UCX fabric has no atomics");
    wake_if_armed();
}

std::size_t UcxFabric::poll(Rail /*rail*/, std::span<Completion> completions) {
    ucp_worker_progress(worker_->get());
    if (!context_->busy.empty()) {
        advance_links();
    }
    return reports_.take(completions);
}

int UcxFabric::wake_descriptor() const {
    return wakeup_->descriptor();
}

void UcxFabric::arm() {
    wakeup_->arm();
    armed_ = true;
    // Arming ran UCX's progress, which may have ended requests.
    if (reports_.has_any() || std::ranges::any_of(context_->busy, &Link::can_advance)) {
        wake_if_armed();
    } else if (std::ranges::any_of(context_->busy, &Link::connecting)) {
        wakeup_->wake_after(connecting_interval);
    }
}

/// For work that UCX gives no event for: it has ended at once, or UCX must be armed again to finish it.
void UcxFabric::wake_if_armed() {
    if (armed_) [[unlikely]] {
        armed_ = false;
        wakeup_->wake_now();
    }
}

void UcxFabric::advance_links() {
    // By index: a link that fails runs UCX's progress, which may make others busy.
    std::vector<Link*>& busy = context_->busy;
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
