// The functions of libibverbs that make and destroy objects.
#include "adapter/queue_pair.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <memory>

using namespace model;

namespace {

std::nullptr_t refuse(int error) {
    errno = error;
    return nullptr;
}

Duration time_to_pin(const ibv_pd& domain, std::size_t length) {
    const Port& device = Context::of(domain.context).traits();
    return Duration(device.pin_ns + length * device.pin_ns_per_kib / 1024);
}

/// The kernel spends this time on the caller's CPU.
void spin_until(Time end) {
    while (Clock::now() < end) {
    }
}

/// Faults the pages in, as pinning does. The call is made directly, because memory hooks watch madvise.
bool populate(std::uintptr_t address, std::size_t length, bool writes) {
    const std::uintptr_t first = address - address % static_cast<std::uintptr_t>(getpagesize());
    return syscall(SYS_madvise, first, address + length - first,
                   writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
}

template <class Object>
int destroy_after_events(Object* object) {
    object->events_taken.wait_for_none();
    const std::lock_guard guard(Engine::instance());
    delete object;
    return 0;
}

} // namespace

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
    return new ibv_pd{context, ++subnet().domain_count};
}

int ibv_dealloc_pd(ibv_pd* pd) {
    delete pd;
    return 0;
}

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
    const Context& device = Context::of(pd->context);
    if (!device.accepts(*attr)) {
        return refuse(EINVAL);
    }
    return new AddressHandle{{pd->context, pd},
                             resolve(subnet().ports, *device.port(attr->port_num), *attr),
                             attr->is_global != 0};
}

int ibv_destroy_ah(ibv_ah* ah) {
    delete static_cast<AddressHandle*>(ah);
    return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova, unsigned access) {
    const Time done = Clock::now() + time_to_pin(*pd, length);
    const Port& device = Context::of(pd->context).traits();
    const auto base = reinterpret_cast<std::uintptr_t>(addr);
    const bool writes = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
    const bool relaxed = (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
    if (length == 0 || iova != base ||
        (!writes && (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0)) {
        return refuse(EINVAL);
    }
    if (device.fatal) {
        return refuse(EIO);
    }
    if ((device.relaxed_only && !relaxed) || (access & IBV_ACCESS_ON_DEMAND) != 0) {
        return refuse(EOPNOTSUPP);
    }
    Engine& engine = Engine::instance();
    const std::uint64_t bytes = whole_pages(base, length);
    std::unique_lock guard(engine);
    if (!engine.pin(bytes)) {
        return refuse(ENOMEM);
    }
    guard.unlock();
    const bool mapped = populate(base, length, writes);
    spin_until(done);
    guard.lock();
    Region* region = mapped ? engine.net.regions.claim() : nullptr;
    if (region == nullptr) {
        engine.unpin(bytes);
        return refuse(mapped ? ENOMEM : EFAULT);
    }
    region->domain = pd->handle;
    region->access = access;
    region->base = base;
    region->length = length;
    ++engine.counts.registrations;
    engine.counts.relaxed_registrations += relaxed ? 1 : 0;
    const std::uint32_t key = region->number;
    return new ibv_mr{pd->context, pd, addr, length, key, key, key};
}

ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* addr, std::size_t length, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr),
                            static_cast<unsigned>(access));
}

int ibv_dereg_mr(ibv_mr* mr) {
    spin_until(Clock::now() + time_to_pin(*mr->pd, mr->length) / 2);
    Engine& engine = Engine::instance();
    const std::lock_guard guard(engine);
    engine.work(); // Hardware would already have placed what has arrived.
    engine.net.regions.find(mr->lkey)->number = 0;
    engine.unpin(whole_pages(reinterpret_cast<std::uintptr_t>(mr->addr), mr->length));
    delete mr;
    return 0;
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
    auto* channel = new Channel{{context}};
    channel->fd = channel->events.descriptor();
    return channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
    delete static_cast<Channel*>(channel);
    return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
    const bool found = static_cast<Channel*>(channel)->events.pop([&](CompletionQueue* queue) {
        queue->events_taken.add(1);
        *cq = queue;
        *cq_context = queue->cq_context;
    });
    return found ? 0 : -1;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
    static_cast<CompletionQueue*>(cq)->events_taken.add(-static_cast<int>(nevents));
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int /*comp_vector*/) {
    const std::lock_guard guard(Engine::instance());
    auto queue = std::make_unique<CompletionQueue>(context, cq_context, channel);
    return queue->resize(cqe) ? queue.release() : refuse(ENOMEM);
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
    const std::lock_guard guard(Engine::instance());
    return static_cast<CompletionQueue*>(cq)->resize(cqe) ? 0 : ENOMEM;
}

int ibv_destroy_cq(ibv_cq* cq) {
    if (auto* channel = static_cast<Channel*>(cq->channel)) {
        const std::lock_guard guard(Engine::instance());
        channel->events.discard_if([&](const CompletionQueue* queue) { return queue == cq; });
    }
    return destroy_after_events(static_cast<CompletionQueue*>(cq));
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
    if (Context::of(pd->context).traits().no_srq) {
        return refuse(EOPNOTSUPP);
    }
    const std::uint32_t depth = std::bit_ceil(srq_init_attr->attr.max_wr);
    const std::uint64_t bytes = whole_pages(0, ReceiveQueue::bytes_for(depth));
    const std::lock_guard guard(Engine::instance());
    if (!Engine::instance().pin(bytes)) {
        return refuse(ENOMEM);
    }
    srq_init_attr->attr.max_wr = depth;
    return new SharedReceiveQueue{{pd->context, srq_init_attr->srq_context, pd}, ReceiveQueue(depth), bytes};
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int srq_attr_mask) {
    if (srq_attr_mask != IBV_SRQ_LIMIT) {
        return EINVAL;
    }
    const std::lock_guard guard(Engine::instance());
    static_cast<SharedReceiveQueue*>(srq)->limit = srq_attr->srq_limit;
    return 0;
}

int ibv_destroy_srq(ibv_srq* srq) {
    auto* queue = static_cast<SharedReceiveQueue*>(srq);
    {
        const std::lock_guard guard(Engine::instance());
        Engine::instance().unpin(queue->pinned);
        Context::of(srq->context).events.discard_if([&](const ibv_async_event& event) {
            return event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && event.element.srq == srq;
        });
    }
    return destroy_after_events(queue);
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    const std::lock_guard guard(Engine::instance());
    return QueuePair::create(pd, *qp_init_attr);
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
    const std::lock_guard guard(Engine::instance());
    return static_cast<QueuePair*>(qp)->modify(*attr, attr_mask);
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*attr_mask*/, ibv_qp_init_attr* init_attr) {
    const auto& queue_pair = *static_cast<QueuePair*>(qp);
    const std::lock_guard guard(queue_pair.engine);
    *init_attr = queue_pair.shape;
    *attr = queue_pair.attributes;
    attr->qp_state = attr->cur_qp_state = qp->state;
    attr->cap = queue_pair.shape.cap;
    return 0;
}

int ibv_query_qp_data_in_order(ibv_qp* qp, ibv_wr_opcode /*op*/, std::uint32_t /*flags*/) {
    return qp->state == IBV_QPS_RTS && static_cast<QueuePair*>(qp)->port().promises_order() ? 1 : 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
    auto* queue_pair = static_cast<QueuePair*>(qp);
    {
        const std::lock_guard guard(queue_pair->engine);
        queue_pair->withdraw();
    }
    return destroy_after_events(queue_pair);
}

} // extern "C"
