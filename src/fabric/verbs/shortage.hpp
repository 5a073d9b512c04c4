// A queue was refused for want of something that the rank may be able to free.
#pragma once

#include "ibring/error.hpp"

namespace ibring::verbs {

class Shortage : public Error {
public:
    enum class Kind { locked_memory, queue_pairs, other };

    Shortage(Kind kind, const Error& error) : Error(error), kind_(kind) {}

    [[nodiscard]] Kind kind() const { return kind_; }

private:
    Kind kind_;
};

inline constexpr const char* fewer_queue_pairs =
    "run fewer ranks or RDMA programs on that host, lower btl_ibring_max_links, or raise the device's limit";

} // namespace ibring::verbs
