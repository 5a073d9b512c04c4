// Open MPI 4.1.0 to 4.1.4: on three or more hosts, one-sided operations can reach the wrong rank.
//
// osc/rdma spreads a table of where each rank lives over the hosts' leaders, at the start of their state.
// With n ranks on h hosts, each leader has s = ceil(n / h) slots, and rank r's entry is in slot r % s. It is
// stored on host r / s, but sought on host r * h / n, and the two differ for many uneven counts.
//
// The ranks sought on one host are consecutive and at most s, so no two of them share a slot. The repair
// stores each entry where it will be sought.
#include "ibring/error.hpp"
#include "mca/workarounds/window_repair.hpp"

#include <algorithm>
#include <cstring>

namespace ibring::mca {
namespace {

struct Entry {
    std::uint32_t host; ///< Hosts are numbered in the order of their leaders.
    std::uint32_t rank_on_host;
};

class RankTable {
public:
    explicit RankTable(const std::vector<WindowMember>& members) {
        for (const WindowMember& member : members) {
            const std::uint32_t host = member.rank_on_host == 0 ? hosts_++ : entries_.at(member.leader).host;
            entries_.push_back({host, static_cast<std::uint32_t>(member.rank_on_host)});
        }
    }

    [[nodiscard]] bool misplaces_a_rank() const {
        for (std::size_t rank = 0; rank < entries_.size(); ++rank) {
            if (stored_on(rank) != sought_on(rank)) {
                return true;
            }
        }
        return false;
    }

    /// Whether a leader's state begins with the entries that osc/rdma is thought to store there.
    [[nodiscard]] bool is_stored_in(std::span<const std::byte> state, int leader) const {
        if (state.size() < slots() * sizeof(Entry)) {
            return false;
        }
        for (std::size_t rank = 0; rank < entries_.size(); ++rank) {
            if (stored_on(rank) == entries_[leader].host &&
                std::memcmp(&state[offset_of(rank)], &entries_[rank], sizeof(Entry)) != 0) {
                return false;
            }
        }
        return true;
    }

    void store_where_sought(std::span<std::byte> state, int leader) const {
        for (std::size_t rank = 0; rank < entries_.size(); ++rank) {
            if (sought_on(rank) == entries_[leader].host) {
                std::memcpy(&state[offset_of(rank)], &entries_[rank], sizeof(Entry));
            }
        }
    }

private:
    [[nodiscard]] std::size_t slots() const { return (entries_.size() + hosts_ - 1) / hosts_; }
    [[nodiscard]] std::size_t offset_of(std::size_t rank) const { return rank % slots() * sizeof(Entry); }
    [[nodiscard]] std::size_t stored_on(std::size_t rank) const { return rank / slots(); }
    [[nodiscard]] std::size_t sought_on(std::size_t rank) const { return rank * hosts_ / entries_.size(); }

    std::vector<Entry> entries_; ///< By rank.
    std::uint32_t hosts_ = 0;
};

class RankTableRepair final : public WindowRepair {
    int created(const NewWindow& window) override {
        const RankTable table(window.members);
        if (!table.misplaces_a_rank()) {
            return MPI_SUCCESS;
        }
        if (!window.state.empty()) {
            int rank = 0;
            PMPI_Comm_rank(window.comm, &rank);
            if (!table.is_stored_in(window.state, rank)) {
                throw Error("",
                            "this Open MPI would send one-sided operations to the wrong rank, and its table "
                            "of ranks is not the one that ibring knows how to repair",
                            "use Open MPI 4.1.5 or later, or give every host the same number of ranks");
            }
            table.store_where_sought(window.state, rank);
        }
        return PMPI_Barrier(window.comm);
    }
};

} // namespace

std::unique_ptr<WindowRepair> repair_rank_table(Release release) {
    return release <= Release{4, 1, 4} ? std::make_unique<RankTableRepair>() : nullptr;
}

} // namespace ibring::mca
