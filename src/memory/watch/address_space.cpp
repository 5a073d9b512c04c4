#include "memory/watch/address_space.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <string>
#include <string_view>

namespace ibring {
namespace {

/// The start of Linux 6.11's `procmap_query`, which older headers lack. The kernel accepts a short one.
struct Query {
    std::uint64_t size = sizeof(Query);
    std::uint64_t flags = 0x10; // The covering mapping, or else the next.
    std::uint64_t address = 0;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    std::uint64_t permissions = 0;
    std::uint64_t page_size = 0;
    std::uint64_t offset = 0;
    std::uint64_t inode = 0;
    std::uint32_t major = 0;
    std::uint32_t minor = 0;
};
constexpr unsigned long query_request = _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104);
constexpr std::uint64_t shared_permission = 0x08;

std::string_view take_field(std::string_view& line, char separator) {
    const std::string_view field = line.substr(0, line.find(separator));
    line.remove_prefix(std::min(field.size() + 1, line.size()));
    return field;
}

std::uintptr_t from_hex(std::string_view text) {
    std::uintptr_t value = 0;
    std::from_chars(text.data(), text.data() + text.size(), value, 16);
    return value;
}

/// A line reads "begin-end rwxp offset major:minor inode name".
Mapping parse(std::string_view line) {
    Mapping mapping;
    mapping.range.begin = from_hex(take_field(line, '-'));
    mapping.range.end = from_hex(take_field(line, ' '));
    const bool is_private = take_field(line, ' ').ends_with('p');
    take_field(line, ' ');
    mapping.anonymous = is_private && take_field(line, ' ') == "00:00" && take_field(line, ' ') == "0";
    return mapping;
}

} // namespace

AddressSpace::AddressSpace() : maps_(open("/proc/self/maps", O_RDONLY | O_CLOEXEC)) {}

std::optional<Mapping> AddressSpace::at_or_after(std::uintptr_t address) {
    if (answers_queries_) {
        Query query{.address = address};
        if (ioctl(maps_.get(), query_request, &query) == 0) {
            return Mapping{{query.begin, query.end},
                           (query.permissions & shared_permission) == 0 && query.inode == 0 &&
                               query.major == 0 && query.minor == 0};
        }
        if (errno == ENOENT) {
            return std::nullopt;
        }
        answers_queries_ = false;
    }
    std::optional<Mapping> found;
    scan([&](const Mapping& mapping) {
        if (mapping.range.end > address) {
            found = mapping;
        }
        return !found;
    });
    return found;
}

void AddressSpace::scan(const std::function<bool(const Mapping&)>& visit) const {
    // The kernel formats only as much as is read, and the heap and the newest mappings come first.
    std::array<char, 2048> block{};
    std::string text;
    for (off_t offset = 0;;) {
        const ssize_t got = pread(maps_.get(), block.data(), block.size(), offset);
        if (got <= 0) {
            return;
        }
        offset += got;
        text.append(block.data(), static_cast<std::size_t>(got));
        std::string_view rest = text;
        while (rest.find('\n') != std::string_view::npos) {
            if (!visit(parse(take_field(rest, '\n')))) {
                return;
            }
        }
        text.erase(0, text.size() - rest.size());
    }
}

bool AddressSpace::is_crowded() const {
    std::size_t allowed = 65530;
    std::ifstream("/proc/sys/vm/max_map_count") >> allowed;
    std::size_t count = 0;
    scan([&](const Mapping&) { return ++count < allowed / 4; });
    return count >= allowed / 4;
}

} // namespace ibring
