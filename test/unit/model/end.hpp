// Raw verbs objects for the model's own tests.
#pragma once

#include "common/owned.hpp"

#include <infiniband/verbs.h>

#include <array>
#include <chrono>
#include <optional>
#include <thread>
#include <vector>

namespace model {

using namespace std::chrono_literals;
using ibring::Owned;

/// A device with one queue pair and one registered buffer. Whatever could not be made is null.
struct End {
    static constexpr std::uint32_t queue_key = 7;
    static constexpr int rights =
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

    explicit End(int device, ibv_qp_type type = IBV_QPT_RC) {
        const Owned<ibv_device*, ibv_free_device_list> list(ibv_get_device_list(nullptr));
        context.reset(ibv_open_device(list.get()[device]));
        domain.reset(ibv_alloc_pd(context.get()));
        channel.reset(ibv_create_comp_channel(context.get()));
        completions.reset(ibv_create_cq(context.get(), 64, nullptr, channel.get(), 0));
        region.reset((ibv_reg_mr)(domain.get(), memory.data(), memory.size(), rights));
        ibv_qp_init_attr shape{.send_cq = completions.get(),
                               .recv_cq = completions.get(),
                               .cap = {4, 4, 1, 1, 64},
                               .qp_type = type,
                               .sq_sig_all = 1};
        queue_pair.reset(ibv_create_qp(domain.get(), &shape));
    }

    [[nodiscard]] ibv_ah_attr address() const {
        ibv_port_attr port{};
        ibv_query_port(context.get(), 1, &port);
        return {.dlid = port.lid, .port_num = 1};
    }

    /// Returns the first error. Retries run out after 16 ms.
    int connect(const End& peer) const {
        ibv_qp_attr to{.path_mtu = IBV_MTU_4096,
                       .qkey = queue_key,
                       .dest_qp_num = peer.queue_pair->qp_num,
                       .qp_access_flags = rights,
                       .ah_attr = peer.address(),
                       .port_num = 1,
                       .timeout = 12};
        int error = 0;
        for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
            to.qp_state = state;
            error = error != 0 ? error : ibv_modify_qp(queue_pair.get(), &to, ~0);
        }
        return error;
    }

    ibv_sge piece(std::uint32_t length) {
        return {reinterpret_cast<std::uintptr_t>(memory.data()), length, region->lkey};
    }

    int post(ibv_wr_opcode opcode, ibv_sge from, End& peer, unsigned flags = 0) const {
        ibv_send_wr request{.sg_list = &from, .num_sge = 1, .opcode = opcode, .send_flags = flags};
        ibv_ah_attr route = peer.address();
        const Owned<ibv_ah, ibv_destroy_ah> handle(ibv_create_ah(domain.get(), &route));
        if (queue_pair->qp_type == IBV_QPT_UD) {
            request.wr.ud = {handle.get(), peer.queue_pair->qp_num, queue_key};
        } else {
            request.wr.rdma = {peer.piece(0).addr, peer.region->rkey};
        }
        ibv_send_wr* refused = nullptr;
        return ibv_post_send(queue_pair.get(), &request, &refused);
    }

    int post_receive() {
        ibv_sge into = piece(static_cast<std::uint32_t>(memory.size()));
        ibv_recv_wr request{.sg_list = &into, .num_sge = 1};
        ibv_recv_wr* refused = nullptr;
        return ibv_post_recv(queue_pair.get(), &request, &refused);
    }

    [[nodiscard]] std::optional<ibv_wc_status> completion(std::chrono::milliseconds patience = 20s) const {
        const auto end = std::chrono::steady_clock::now() + patience;
        ibv_wc done{};
        while (ibv_poll_cq(completions.get(), 1, &done) == 0) {
            if (std::chrono::steady_clock::now() > end) {
                return std::nullopt;
            }
            std::this_thread::sleep_for(100us);
        }
        return done.status;
    }

    std::vector<char> memory = std::vector<char>(8192);
    Owned<ibv_context, ibv_close_device> context;
    Owned<ibv_pd, ibv_dealloc_pd> domain;
    Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel;
    Owned<ibv_cq, ibv_destroy_cq> completions;
    Owned<ibv_mr, ibv_dereg_mr> region;
    Owned<ibv_qp, ibv_destroy_qp> queue_pair;
};

} // namespace model
