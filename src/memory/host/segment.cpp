#include "memory/host/segment.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include <system_error>

namespace ibring {
namespace {

using Header = Segment::Header;
using Place = Segment::Place;

static_assert(Segment::Word::is_always_lock_free && std::atomic<Place>::is_always_lock_free);
static_assert(std::has_unique_object_representations_v<Place>, "it is compared as a word");

/// Part of the socket's name, so that builds with different tables never meet.
constexpr unsigned layout_version = 1;
constexpr std::size_t most_seats = UINT16_MAX;
/// Growing a list reads the whole table.
constexpr std::size_t most_places = 16384;
constexpr std::size_t usual_chunk = 64 * kib;
constexpr std::size_t pool_for_a_rank = 16 * mib;

std::size_t tables_size(std::size_t seats, std::size_t places) {
    return align_up(sizeof(Header) + seats * sizeof(Segment::Seat) + places * sizeof(Place), page_size());
}

Error unusable_folder(const std::string& folder, int code) {
    return {"", fmt::format("{} cannot be used ({})", folder, std::generic_category().message(code)),
            fmt::format("mount a writable tmpfs with free space on {}", folder)};
}

/// A page of a tmpfs that is touched without this raises SIGBUS when the file system is full.
int reserve_pages(int file, off_t offset, std::size_t length) {
    return TEMP_FAILURE_RETRY(fallocate(file, 0, offset, static_cast<off_t>(length))) == 0 ? 0 : errno;
}

AnonymousPages map_shared(int file, off_t offset, std::size_t length) {
    void* const base = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
    if (base == MAP_FAILED) {
        return nullptr;
    }
    AnonymousPages pages(static_cast<std::byte*>(base), Unmap{length});
    // A child of fork would get no copy, but the pages themselves, and keep them when they pass to another
    // rank.
    return madvise(base, length, MADV_DONTFORK) == 0 ? std::move(pages) : nullptr;
}

AnonymousPages map_tables(int file, std::size_t length, const std::string& folder) {
    AnonymousPages tables = map_shared(file, 0, length);
    if (!tables) {
        throw unusable_folder(folder, errno);
    }
    return tables;
}

/// A longer file would raise SIGXFSZ, even though it is sparse.
std::size_t places_within_file_limit(std::size_t seats, std::size_t wanted) {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    const std::size_t tables = tables_size(seats, wanted);
    if (limit.rlim_cur < tables) {
        throw Error("", fmt::format("files are limited to {} bytes", limit.rlim_cur), "raise ulimit -f");
    }
    return std::min<std::size_t>(wanted, (limit.rlim_cur - tables) / Segment::place_size);
}

std::uint32_t seats_for(const Segment::Terms& terms) {
    return static_cast<std::uint32_t>(std::min(terms.ranks, most_seats));
}

Rendezvous::File make_segment_file(const Segment::Terms& terms) {
    // With O_EXCL it can never be given a name.
    const int file = open(terms.folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    struct statfs system{};
    auto owner = std::make_unique<OwnedDescriptor>(file);
    if (file < 0 || fstatfs(file, &system) != 0) {
        throw unusable_folder(terms.folder, errno);
    }
    if (system.f_type != TMPFS_MAGIC) {
        throw unusable_folder(terms.folder, EMEDIUMTYPE); // Pages that are written back cannot stay pinned.
    }
    // Open MPI's own shared memory lies there too, and does not survive a full file system.
    const std::size_t room =
        system.f_blocks == 0 ? SIZE_MAX : system.f_bavail * static_cast<std::size_t>(system.f_bsize);
    const std::size_t seats = seats_for(terms);
    const std::size_t maximum =
        terms.pool_maximum != 0 ? terms.pool_maximum : std::min(room / 8, seats * pool_for_a_rank);
    const std::size_t places =
        places_within_file_limit(seats, std::clamp<std::size_t>(maximum / usual_chunk, 64, most_places));
    const std::size_t tables = tables_size(seats, places);
    if (ftruncate(file, static_cast<off_t>(tables + places * Segment::place_size)) != 0) {
        throw unusable_folder(terms.folder, errno);
    }
    if (const int code = reserve_pages(file, 0, tables)) {
        throw unusable_folder(terms.folder, code);
    }
    const AnonymousPages first_page = map_tables(file, page_size(), terms.folder);
    new (first_page.get()) Header{seats, places, terms.pool_minimum, maximum};
    return owner;
}

std::string socket_name(const Segment::Terms& terms) {
    return fmt::format("ibring-host-{}-{:016x}", layout_version, std::hash<std::string>{}(terms.job));
}

struct flock lock_of_seat(std::size_t seat) {
    return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(seat), .l_len = 1};
}

} // namespace

Segment::Segment(const Terms& terms)
    : folder_(terms.folder),
      meeting_(
          socket_name(terms), seats_for(terms), [&] { return make_segment_file(terms); }, terms.patience),
      tables_(map_tables(meeting_.file(), page_size(), folder_)) {
    tables_ = map_tables(meeting_.file(), tables_size(header().seats, header().places), folder_);
    // The sign of life. The kernel drops a record lock when its process ends, and no child inherits it. It
    // involves no process number, which could be reused or belong to another namespace.
    const struct flock lock = lock_of_seat(own_seat());
    if (fcntl(meeting_.file(), F_SETLK, &lock) != 0) {
        throw unusable_folder(folder_, errno);
    }
}

std::span<Segment::Seat> Segment::seats() const {
    return {reinterpret_cast<Seat*>(&header() + 1), header().seats};
}

std::span<std::atomic<Place>> Segment::places() const {
    return {reinterpret_cast<std::atomic<Place>*>(seats().data() + seats().size()), header().places};
}

bool Segment::is_gone(std::size_t seat) const {
    // Unlike F_GETLK, this sees the caller's own lock too.
    struct flock lock = lock_of_seat(seat);
    return fcntl(meeting_.file(), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

AnonymousPages Segment::map(std::size_t place, std::size_t length) const {
    return map_shared(meeting_.file(), offset_of(place), length);
}

int Segment::reserve(std::size_t place, std::size_t length) const {
    return reserve_pages(meeting_.file(), offset_of(place), length);
}

void Segment::discard(std::size_t place) const {
    fallocate(meeting_.file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset_of(place), place_size);
}

Error Segment::shortage(int code) const {
    return unusable_folder(folder_, code);
}

off_t Segment::offset_of(std::size_t place) const {
    return static_cast<off_t>(tables_.get_deleter().length + place * place_size);
}

} // namespace ibring
