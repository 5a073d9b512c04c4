// How a message lies in its buffer: in one piece, or in blocks with gaps.
#pragma once

#include "tools/bench/plan.hpp"

#include <mpi.h>

#include <span>
#include <vector>

namespace ibring::bench {

class Layout {
public:
    explicit Layout(const Case& what);
    Layout(const Layout&) = delete;
    Layout& operator=(const Layout&) = delete;
    ~Layout();

    /// From one message's start to the next one's.
    [[nodiscard]] std::size_t extent() const;
    [[nodiscard]] MPI_Datatype type() const { return type_; }
    [[nodiscard]] int count() const { return strided_ ? 1 : static_cast<int>(size_); }

    /// Lets `edit` read and write the message at `start` as one piece.
    void visit(std::byte* start, auto edit) {
        if (!strided_) {
            edit(std::span(start, size_));
            return;
        }
        gather(start);
        edit(std::span(packed_));
        scatter(start);
    }

private:
    void gather(const std::byte* start);
    void scatter(std::byte* start) const;

    std::size_t size_;
    bool strided_;
    MPI_Datatype type_ = MPI_BYTE;
    std::vector<std::byte> packed_;
};

} // namespace ibring::bench
