#include "memory/watch/address_space.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <algorithm>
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
    std::uint64_t flags = 0;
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

std::optional<Neighbourhood> AddressSpace::around(std::uintptr_t address, const Filter& wanted) {
    std::optional<Mapping> middle = answers_queries_ ? query(address) : std::nullopt;
    const std::vector<Mapping> row = answers_queries_ ? std::vector<Mapping>() : read_row(address);
    const auto at = [&](std::uintptr_t place) -> std::optional<Mapping> {
        if (answers_queries_) {
            return query(place);
        }
        const auto found = std::ranges::upper_bound(row, place, {},
                                                    [](const Mapping& mapping) { return mapping.range.end; });
        return found != row.end() && found->range.begin <= place ? std::optional(*found) : std::nullopt;
    };
    if (!answers_queries_) {
        middle = at(address);
    }
    if (!middle || !middle->anonymous) {
        return std::nullopt;
    }
    Neighbourhood found{middle->range};
    for (const bool upwards : {false, true}) {
        for (AddressRange last = middle->range;; last = found.neighbours.back()) {
            const std::optional<Mapping> next = at(upwards ? last.end : last.begin - 1);
            if (!next || !next->anonymous || !wanted(next->range)) {
                break;
            }
            found.neighbours.push_back(next->range);
        }
    }
    return found;
}

void AddressSpace::earn_scanning(std::size_t bytes_moved) {
    // A line takes about a third of a microsecond, and moving this much takes ten times that.
    constexpr std::size_t bytes_per_line = 32 * 1024;
    const auto lines = static_cast<std::int64_t>(std::max<std::size_t>(bytes_moved / bytes_per_line, 1));
    lines_earned_ = std::min(lines_earned_ + lines, most_lines_saved);
}

std::optional<Mapping> AddressSpace::query(std::uintptr_t address) {
    Query answer{.address = address};
    if (ioctl(maps_.get(), query_request, &answer) != 0) {
        answers_queries_ = errno == ENOENT;
        return std::nullopt;
    }
    return Mapping{{answer.begin, answer.end},
                   (answer.permissions & shared_permission) == 0 && answer.inode == 0 && answer.major == 0 &&
                       answer.minor == 0};
}

/// The unbroken row of anonymous mappings that holds `address`, if there is one, or else one that does not.
std::vector<Mapping> AddressSpace::read_row(std::uintptr_t address) {
    std::vector<Mapping> row;
    if (lines_earned_ <= 0) {
        return row;
    }
    scan([&](const Mapping& mapping) {
        --lines_earned_;
        if (!mapping.anonymous || (!row.empty() && row.back().range.end != mapping.range.begin)) {
            if (mapping.range.begin > address) {
                return false;
            }
            row.clear();
        }
        if (mapping.anonymous) {
            row.push_back(mapping);
        }
        return mapping.anonymous || mapping.range.end <= address;
    });
    return row;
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
