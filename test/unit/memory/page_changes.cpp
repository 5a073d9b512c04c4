#include "page_changes.hpp"

#include "common/owned.hpp"
#include "memory/address_range.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <source_location>
#include <string>
#include <system_error>
#include <thread>

namespace page_changes {
namespace {

using ibring::page_size;
using Where = std::source_location;

constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

void must(bool worked, Where where = Where::current()) {
    if (!worked) {
        throw std::system_error(errno, std::generic_category(),
                                "page_changes.cpp:" + std::to_string(where.line()));
    }
}

/// Fills a hole without replacing anything, which the kernel reports to nobody.
void refill(Bytes hole) {
    must(mmap(hole.data(), hole.size(), read_write, anonymous | MAP_FIXED_NOREPLACE, -1, 0) == hole.data());
}

void replace(Bytes bytes) {
    must(munmap(bytes.data(), bytes.size()) == 0);
    refill(bytes);
}

void move(Bytes from, Bytes to, int flags = 0) {
    must(mremap(from.data(), from.size(), to.size(), MREMAP_MAYMOVE | MREMAP_FIXED | flags, to.data()) ==
         to.data());
}

void attach_segment(Bytes at, int flags) {
    const int segment = shmget(IPC_PRIVATE, at.size(), 0600);
    const void* const attached = shmat(segment, at.data(), flags);
    shmctl(segment, IPC_RMID, nullptr);
    must(attached == at.data());
}

template <void (*change)(Bytes)>
void on_island(const Steps& steps) {
    const Island island(steps.length);
    steps.before(island.bytes());
    change(island.bytes());
    steps.after(island.bytes());
}

void replace_first_page(Bytes bytes) {
    replace(bytes.first(page_size()));
}
void replace_inner_page(Bytes bytes) {
    replace(bytes.subspan(2 * page_size(), page_size()));
}
void replace_last_page(Bytes bytes) {
    replace(bytes.last(page_size()));
}
void replace_on_thread(Bytes bytes) {
    std::thread(replace, bytes).join();
}

void raw_munmap(Bytes bytes) {
    must(syscall(SYS_munmap, bytes.data(), bytes.size()) == 0);
    refill(bytes);
}

void raw_madvise(Bytes bytes) {
    must(syscall(SYS_madvise, bytes.data(), bytes.size(), MADV_DONTNEED) == 0);
}

template <int advice>
void advise(Bytes bytes) {
    must(madvise(bytes.data(), bytes.size(), advice) == 0);
}

void move_away(Bytes bytes) {
    move(bytes, Island(bytes.size()).bytes());
    refill(bytes);
}

void move_pages_only(Bytes bytes) {
    move(bytes, Island(bytes.size()).bytes(), MREMAP_DONTUNMAP);
}
void move_onto(Bytes bytes) {
    move(Island(bytes.size()).bytes(), bytes);
}

void shrink_and_grow(Bytes bytes) {
    must(mremap(bytes.data(), bytes.size(), page_size(), 0) == bytes.data());
    must(mremap(bytes.data(), page_size(), bytes.size(), 0) == bytes.data());
}

void segment_over(Bytes bytes) {
    attach_segment(bytes, SHM_REMAP);
}

/// Ends with ordinary memory again, and no step of it sends an event.
void segment_over_and_gone(Bytes bytes) {
    segment_over(bytes);
    must(shmdt(bytes.data()) == 0);
    refill(bytes);
}

/// No step sends an event, and the mapping ends as it began, still watched.
template <void (*attach)(Bytes)>
void segment_over_and_grown_back(Bytes bytes) {
    const Bytes tail = bytes.subspan(page_size());
    attach(tail);
    must(shmdt(tail.data()) == 0);
    must(syscall(SYS_mremap, bytes.data(), page_size(), bytes.size(), 0) != -1);
}

void raw_segment_over(Bytes bytes) {
    const int segment = shmget(IPC_PRIVATE, bytes.size(), 0600);
    const long attached = syscall(SYS_shmat, segment, bytes.data(), SHM_REMAP);
    shmctl(segment, IPC_RMID, nullptr);
    must(attached != -1);
}

void segment_detached(const Steps& steps) {
    const Island island(steps.length);
    segment_over(island.bytes());
    steps.before(island.bytes());
    must(shmdt(island.data()) == 0);
    attach_segment(island.bytes(), 0);
    steps.after(island.bytes());
}

void truncate_file(int file, off_t length) {
    must(ftruncate(file, 0) == 0 && ftruncate(file, length) == 0);
}

void punch_hole(int file, off_t length) {
    must(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, length) == 0);
}

template <int sharing, void (*change)(int, off_t)>
void on_file(const Steps& steps) {
    const Island island(steps.length);
    const ibring::OwnedDescriptor file(memfd_create("pages", MFD_CLOEXEC));
    const auto length = static_cast<off_t>(steps.length);
    must(ftruncate(file.get(), length) == 0);
    must(mmap(island.data(), steps.length, read_write, sharing | MAP_FIXED, file.get(), 0) == island.data());
    steps.before(island.bytes());
    change(file.get(), length);
    steps.after(island.bytes());
}

/// As another process would, through a mapping of its own.
void shared_memory_removed(const Steps& steps) {
    const Island island(steps.length);
    const Island alias(steps.length);
    must(mmap(island.data(), steps.length, read_write, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
         island.data());
    must(syscall(SYS_mremap, island.data(), 0UL, steps.length, MREMAP_MAYMOVE | MREMAP_FIXED, alias.data()) !=
         -1);
    steps.before(island.bytes());
    advise<MADV_REMOVE>(alias.bytes());
    steps.after(island.bytes());
}

/// Gives malloc enough in hand that it leaves the break alone for a while.
void settle_heap() {
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    std::array<void* volatile, 128> blocks{};
    for (void* volatile& block : blocks) {
        block = std::malloc(32 << 10);
    }
    for (void* block : blocks) {
        std::free(block);
    }
}

void set_break_by_brk(std::byte* end) {
    must(brk(end) == 0);
}

void set_break_by_sbrk(std::byte* end) {
    sbrk(end - static_cast<std::byte*>(sbrk(0)));
    must(sbrk(0) == end);
}

template <void (*set_break)(std::byte*)>
void at_the_break(const Steps& steps) {
    settle_heap();
    auto* const start = static_cast<std::byte*>(sbrk(0));
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    const Bytes bytes(start + (ibring::align_up(address, page_size()) - address), steps.length);
    std::byte* const end = bytes.data() + bytes.size();
    set_break(end);
    steps.before(bytes);
    must(sbrk(0) == end);
    set_break(start);
    set_break(end);
    steps.after(bytes);
    must(sbrk(0) == end);
    set_break(start);
}

/// glibc maps a block this large by itself, and unmaps it with a system call of its own.
void free_and_malloc(const Steps& steps) {
    constexpr std::size_t size = 80 << 20;
    for (const auto* step : {&steps.before, &steps.after}) {
        void* const block = std::malloc(size);
        (*step)({static_cast<std::byte*>(block), steps.length});
        std::free(block);
    }
}

constexpr std::array all_ways = {
    Way{"munmap", Kind::hooked, on_island<replace>},
    Way{"munmap_first_page", Kind::hooked, on_island<replace_first_page>},
    Way{"munmap_inner_page", Kind::hooked, on_island<replace_inner_page>},
    Way{"munmap_last_page", Kind::hooked, on_island<replace_last_page>},
    Way{"munmap_on_another_thread", Kind::hooked, on_island<replace_on_thread>},
    Way{"raw_munmap", Kind::unhooked, on_island<raw_munmap>},
    Way{"raw_madvise", Kind::unhooked, on_island<raw_madvise>},
    Way{"map_fixed", Kind::unhooked, on_island<map_over>},
    Way{"madvise_dontneed", Kind::hooked, on_island<advise<MADV_DONTNEED>>},
    Way{"madvise_free", Kind::advisory, on_island<advise<MADV_FREE>>},
    Way{"mremap_away", Kind::hooked, on_island<move_away>},
    Way{"mremap_dontunmap", Kind::unhooked, on_island<move_pages_only>},
    Way{"mremap_onto", Kind::unhooked, on_island<move_onto>},
    Way{"mremap_shrink_and_grow", Kind::hooked, on_island<shrink_and_grow>},
    Way{"brk", Kind::hooked, at_the_break<set_break_by_brk>},
    Way{"sbrk", Kind::hooked, at_the_break<set_break_by_sbrk>},
    Way{"free_and_malloc", Kind::hooked, free_and_malloc},
    Way{"shm_remap", Kind::wrapped, on_island<segment_over>},
    Way{"shm_remap_detach_mmap", Kind::wrapped, on_island<segment_over_and_gone>},
    Way{"shm_remap_detach_grow", Kind::wrapped, on_island<segment_over_and_grown_back<segment_over>>},
    Way{"raw_shm_remap_detach_grow", Kind::wrapped, on_island<segment_over_and_grown_back<raw_segment_over>>},
    Way{"shmdt", Kind::uncached, segment_detached},
    Way{"shared_file_truncated", Kind::uncached, on_file<MAP_SHARED, truncate_file>},
    Way{"private_file_truncated", Kind::uncached, on_file<MAP_PRIVATE, truncate_file>},
    Way{"file_hole_punched", Kind::uncached, on_file<MAP_SHARED, punch_hole>},
    Way{"shared_memory_removed", Kind::uncached, shared_memory_removed},
};

} // namespace

std::span<const Way> ways() {
    return all_ways;
}

void map_over(Bytes bytes) {
    must(mmap(bytes.data(), bytes.size(), read_write, anonymous | MAP_FIXED, -1, 0) == bytes.data());
}

Island::Island(std::size_t length) {
    void* const sea = mmap(nullptr, length + 2 * page_size(), PROT_NONE, anonymous, -1, 0);
    must(sea != MAP_FAILED);
    bytes_ = {static_cast<std::byte*>(sea) + page_size(), length};
    map_over(bytes_);
}

Island::~Island() {
    munmap(data() - page_size(), bytes_.size() + 2 * page_size());
}

} // namespace page_changes
