#include "fabric/verbs/discovery/device_queries.hpp"

#include <algorithm>
#include <cstring>

namespace ibring::verbs {

Context open_device(const std::string& name) {
    // A kernel that copies pinned pages at fork() needs nothing. On an older one the parent's next write
    // would move it to a page that the device does not see, so the child must go without. This has to come
    // before any device is opened.
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) {
        ibv_fork_init();
    }
    int count = 0;
    const Owned<ibv_device*, ibv_free_device_list> list(ibv_get_device_list(&count));
    for (int i = 0; list && i < count; ++i) {
        if (name == ibv_get_device_name(list.get()[i])) {
            return Context(ibv_open_device(list.get()[i]));
        }
    }
    errno = ENODEV;
    return nullptr;
}

std::vector<ibv_gid_entry> gid_table(ibv_context* context, std::uint8_t port) {
    // The call reads all ports at once, and fails unless there is room for them.
    std::size_t room = 0;
    ibv_port_attr attributes{};
    for (std::uint8_t number = 1; number != 0 && ibv_query_port(context, number, &attributes) == 0;
         ++number) {
        room += static_cast<std::size_t>(attributes.gid_tbl_len);
    }
    std::vector<ibv_gid_entry> entries(room);
    const ssize_t count = ibv_query_gid_table(context, entries.data(), entries.size(), 0);
    entries.resize(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    std::erase_if(entries, [&](const ibv_gid_entry& entry) { return entry.port_num != port; });
    return entries;
}

Gid gid_of(const ibv_gid_entry& entry) {
    Gid gid;
    std::memcpy(gid.data(), entry.gid.raw, gid.size());
    return gid;
}

GidType type_of(const ibv_gid_entry& entry) {
    switch (entry.gid_type) {
    case IBV_GID_TYPE_ROCE_V1:
        return GidType::roce_v1;
    case IBV_GID_TYPE_ROCE_V2:
        return GidType::roce_v2;
    default:
        return GidType::infiniband;
    }
}

QueuePair create_with_most_inline(ibv_pd* domain, ibv_qp_init_attr& attributes) {
    for (std::uint32_t size = attributes.cap.max_inline_data;;
         size = size > 256 ? size / 2 : (size - 1) & ~15U) {
        ibv_qp_init_attr granted = attributes;
        granted.cap.max_inline_data = size;
        QueuePair queue_pair(ibv_create_qp(domain, &granted));
        if (queue_pair || size == 0) {
            attributes.cap.max_inline_data = std::min(size, granted.cap.max_inline_data);
            return queue_pair;
        }
    }
}

} // namespace ibring::verbs
