// Every way that we know of to put other pages under an address. The mpirun tests use them too.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

namespace page_changes {

using Bytes = std::span<std::byte>;

/// A way makes a buffer of `length` bytes, calls `before`, changes its pages, and calls `after`.
struct Steps {
    std::size_t length = 0; ///< At least four whole pages.
    std::function<void(Bytes)> before;
    std::function<void(Bytes)> after;
};

enum class Kind {
    hooked,   ///< Passes through a function of the C library that Open MPI hooks.
    unhooked, ///< May not.
    wrapped,  ///< The kernel sends no event, and ibring's own wrapper notices the call.
    advisory, ///< The kernel need not take the pages, and does not while they are pinned.
    uncached, ///< The kernel tells nobody, so such memory must stay out of the cache.
};

struct Way {
    std::string_view name;
    Kind kind;
    void (*run)(const Steps&); ///< Throws std::system_error if a system call fails.
};

std::span<const Way> ways();

/// Private, anonymous pages that are a mapping of their own, since they lie between two that are closed.
class Island {
public:
    explicit Island(std::size_t length);
    Island(const Island&) = delete;
    Island& operator=(const Island&) = delete;
    ~Island();

    [[nodiscard]] Bytes bytes() const { return bytes_; }
    [[nodiscard]] std::byte* data() const { return bytes_.data(); }

private:
    Bytes bytes_;
};

/// Puts new private, anonymous pages here, over whatever there was.
void map_over(Bytes bytes);

} // namespace page_changes
