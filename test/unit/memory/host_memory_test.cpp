// What a host's ranks share. Ranks that are to be killed or confined are processes; the rest live in this
// one.
#include "engine/review_pace.hpp"
#include "memory/pool/free_list.hpp"
#include "rig.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <list>
#include <random>

namespace ibring {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr std::size_t share = 16 * mib;
constexpr std::size_t least_grant = 4 * mib;
constexpr std::size_t chunk = 64 * kib;

class NodeRegistrar : public FakeRegistrar {
public:
    [[nodiscard]] int numa_node(Rail rail) const override { return rail; }
};

struct Rank {
    explicit Rank(const Segment::Terms& terms, PinLimits limits = {share, SIZE_MAX})
        : memory(registrar, {}, counters, {}, limits.own(), std::make_unique<PageWatch>(), nullptr,
                 std::make_unique<HostMemory>(terms, counters, limits,
                                              [this](const Error& note) { notes.push_back(note.cause()); })) {
    }

    /// The registrar never touches the bytes.
    Pin pin(std::size_t length) { return memory.pin(somewhere, length, Access::all); }
    ListMemory take(std::size_t length = chunk, Rail rail = 0) {
        return memory.allocate_from_pool(length, Access::local_write, rail);
    }
    [[nodiscard]] ChunkPool& pool() const { return memory.host()->pool(); }

    std::byte* somewhere = reinterpret_cast<std::byte*>(std::uintptr_t{1} << 40U);
    NodeRegistrar registrar;
    Counters counters;
    std::vector<std::string> notes;
    PinnedMemory memory;
};

Segment::Terms new_job(std::size_t ranks) {
    return {.job = fmt::format("{} {}", getpid(), std::random_device{}()), .ranks = ranks};
}

std::span<std::byte> bytes_of(const ListMemory& memory) {
    return {memory.pin.registration().base, memory.pin.registration().length};
}

bool is_all(const ListMemory& memory, int value) {
    const std::vector expected(bytes_of(memory).size(), static_cast<std::byte>(value));
    return std::memcmp(bytes_of(memory).data(), expected.data(), expected.size()) == 0;
}

void fill_with(const ListMemory& memory, int value) {
    std::memset(bytes_of(memory).data(), value, bytes_of(memory).size());
}

/// The segments that this process has open.
std::vector<struct stat> open_segments() {
    std::vector<struct stat> found;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code closed;
        if (read_symlink(entry, closed).string().starts_with("/dev/shm/#")) {
            stat(entry.path().c_str(), &found.emplace_back());
        }
    }
    return found;
}

std::size_t resident_bytes() {
    return static_cast<std::size_t>(open_segments().at(0).st_blocks) * 512;
}

/// Runs `body` in a process, which it may stop with `pause_here`.
class Child {
public:
    static constexpr int unavailable = 77;

    explicit Child(const std::function<void()>& body) : process_(fork()) {
        if (process_ == 0) {
            try {
                body();
            } catch (const std::exception& exception) {
                ADD_FAILURE() << exception.what();
            }
            std::fflush(stdout);
            _exit(testing::Test::HasFailure() ? 1 : 0);
        }
    }
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child() { kill_now(); }

    static void pause_here() { raise(SIGSTOP); }

    [[nodiscard]] bool has_paused() const {
        int status = 0;
        return waitpid(process_, &status, WUNTRACED) == process_ && WIFSTOPPED(status);
    }
    void send(int signal) const { kill(process_, signal); }
    /// The status as waitpid gives it.
    int wait() {
        int status = -1;
        waitpid(process_, &status, 0);
        process_ = 0;
        return status;
    }
    int kill_now() { return process_ > 0 && kill(process_, SIGKILL) == 0 ? wait() : -1; }

private:
    pid_t process_;
};

/// In a Child: new namespaces, as in a container, with an empty /dev/shm of this size.
void enter_container(const std::string& shm_size) {
    const uid_t user = geteuid();
    const gid_t group = getegid();
    const bool entered = unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID) == 0;
    if (entered) {
        std::ofstream("/proc/self/setgroups") << "deny";
        std::ofstream("/proc/self/uid_map") << fmt::format("0 {} 1", user);
        std::ofstream("/proc/self/gid_map") << fmt::format("0 {} 1", group);
    }
    if (!entered || mount("none", "/dev/shm", "tmpfs", 0, ("size=" + shm_size).c_str()) != 0) {
        _exit(Child::unavailable);
    }
}

void expect_in_container(const std::string& shm_size, const std::function<void()>& body) {
    const int status = Child([&] {
                           enter_container(shm_size);
                           EXPECT_EQ(Child(body).wait(), 0); // Only children enter the pid namespace.
                       }).wait();
    if (WIFEXITED(status) && WEXITSTATUS(status) == Child::unavailable) {
        GTEST_SKIP() << "this user cannot make namespaces";
    }
    EXPECT_EQ(status, 0);
}

std::string refusal_of(const Segment::Terms& terms) {
    try {
        const Segment segment(terms);
        return "none";
    } catch (const Error& error) {
        return error.cause();
    }
}

TEST(HostPool, AChunkPassesToAnotherListDeregisteredAndCleared) {
    const auto job = new_job(2);
    Rank first(job);
    Rank second(job);
    FreeList giver(first.memory, first.counters, {"giver", 4 * kib, 0, 16, 16});
    std::memset(Lease(giver).data(), 0xab, 4 * kib);
    const std::size_t resident = resident_bytes();
    giver.trim(0);
    EXPECT_TRUE(first.registrar.live.empty());
    EXPECT_EQ(first.counters.pool_chunks_returned, 1);

    const ListMemory taken = second.take();
    EXPECT_EQ(second.counters.pool_chunks_passed, 1);
    EXPECT_EQ(resident_bytes(), resident);
    EXPECT_EQ(second.registrar.live.size(), 1);
    EXPECT_TRUE(is_all(taken, 0));
    EXPECT_EQ(second.counters.host_ranks, 2);
    EXPECT_EQ(second.counters.host_pinned_peak, chunk);
}

TEST(HostPool, AChunkStaysOnItsNodeAndIsLengthenedToFit) {
    const auto job = new_job(2);
    Rank first(job);
    Rank second(job);
    first.take(chunk, 1).hand_back();
    const ListMemory elsewhere = second.take(chunk, 0);
    EXPECT_EQ(second.counters.pool_chunks_passed, 0);
    const ListMemory longer = second.take(4 * chunk, 1);
    EXPECT_EQ(second.counters.pool_chunks_passed, 1);
    EXPECT_TRUE(is_all(longer, 0));
    EXPECT_EQ(second.pool().size(), 5 * chunk);
}

TEST(HostPool, AtItsMaximumListsGrowPrivatelyUntilAChunkComesBack) {
    auto job = new_job(2);
    job.pool_maximum = 2 * chunk;
    Rank first(job);
    Rank second(job);
    ListMemory all = first.take(2 * chunk, 1);
    const ListMemory overflow = second.take();
    EXPECT_TRUE(overflow.pin && !overflow.pages);
    all.hand_back();
    EXPECT_TRUE(second.take().pages); // Neither the node nor the length fits, so the idle chunk gives way.
    EXPECT_EQ(second.counters.pool_chunks_asked, 2);
    EXPECT_EQ(second.counters.pool_chunks_granted, 1);
    EXPECT_EQ(first.counters.pool_peak, 2 * chunk);
    EXPECT_TRUE(second.notes.empty());
}

TEST(HostPool, IdleChunksGoToTheKernelDownToTheMinimum) {
    auto job = new_job(2);
    job.pool_minimum = 2 * chunk;
    Rank rank(job);
    const std::size_t tables = resident_bytes();
    std::array<ListMemory, 5> chunks;
    std::ranges::generate(chunks, [&] { return rank.take(); });
    std::ranges::for_each(chunks, &ListMemory::hand_back);
    rank.pool().review();
    EXPECT_EQ(resident_bytes(), tables + 5 * chunk);
    rank.pool().review();
    EXPECT_EQ(resident_bytes(), tables + 2 * chunk);
}

TEST(HostPool, ARefusedRegistrationLeavesItsChunkInThePool) {
    Rank rank(new_job(2));
    rank.registrar.error = ENOMEM;
    EXPECT_FALSE(rank.take().pin);
    rank.registrar.error = 0;
    const ListMemory taken = rank.take();
    EXPECT_EQ(rank.pool().size(), chunk);
}

TEST(HostPool, AForkedChildHasNoneOfIt) {
    Rank rank(new_job(1));
    const ListMemory taken = rank.take();
    EXPECT_EQ(Child([&] { EXPECT_EQ(msync(bytes_of(taken).data(), chunk, MS_ASYNC), -1); }).wait(), 0);
}

TEST(HostPool, ReviewsHurryForOtherRanksAndSlowDownWhenThatWasAMistake) {
    const auto job = new_job(2);
    Rank rank(job);
    Rank other(job);
    ReviewPace pace;
    Time now = 1h;
    const auto period_after_review = [&](std::uint64_t own_growths, bool has_shrunk) {
        now += 100ms;
        pace.observe(now, own_growths, rank.memory.host()->growths_elsewhere());
        pace.note_review(now, has_shrunk);
        return pace.next_review() - now;
    };
    rank.take();
    EXPECT_EQ(period_after_review(1, false), 1s);
    other.take();
    EXPECT_EQ(period_after_review(2, true), 20ms);
    EXPECT_EQ(period_after_review(3, false), 40ms);
    EXPECT_EQ(period_after_review(4, false), 40ms);
    now += 1s;
    EXPECT_EQ(period_after_review(4, false), 1s);
}

TEST(HostAccount, ARankBorrowsAllButTheOthersFloors) {
    const auto job = new_job(8);
    std::list<Rank> ranks;
    while (ranks.size() < 8) {
        ranks.emplace_back(job);
    }
    Rank& borrower = ranks.front();
    const std::size_t most = 8 * share - 7 * least_grant - mib;
    EXPECT_FALSE(borrower.pin(most + 4 * kib));
    EXPECT_THAT(borrower.memory.last_refusal(),
                HasSubstr("may pin 128m together (btl_ibring_host_pinned_limit)"));
    Pin window = borrower.pin(most);
    EXPECT_TRUE(window);
    EXPECT_FALSE(ranks.back().pin(least_grant));
    EXPECT_EQ(ranks.back().counters.host_pin_refusals, 1);
    EXPECT_TRUE(ranks.back().take().pin);
    window.reset();
    EXPECT_TRUE(ranks.back().pin(most));
}

TEST(HostAccount, ABorrowerStillHasWhatTheHostCanSpare) {
    const auto job = new_job(2);
    Rank borrower(job);
    const Rank idle(job);
    EXPECT_EQ(borrower.memory.spare(), share);
    const Pin window = borrower.pin(20 * mib);
    EXPECT_EQ(borrower.memory.spare(), 2 * share - least_grant - 20 * mib);
}

TEST(HostAccount, AFullHostRefusesNothingThatWasNotAskedFor) {
    const auto job = new_job(2);
    Rank borrower(job);
    Rank other(job);
    const ListMemory floor = other.take(least_grant);
    const Pin rest = borrower.memory.allocate(2 * share - least_grant, Access::all, 0);
    other.memory.set_external(0);
    EXPECT_EQ(other.counters.host_pin_refusals, 0);
}

TEST(HostAccount, TheCeilingBoundsABorrower) {
    const auto job = new_job(2);
    Rank limited(job, {share, 8 * mib});
    const Rank idle(job);
    EXPECT_TRUE(limited.pin(7 * mib));
    EXPECT_FALSE(limited.pin(8 * mib));
    EXPECT_THAT(limited.memory.last_refusal(), HasSubstr("the limit is 8m"));
}

TEST(HostAccount, ABorrowerEmptiesItsCacheForARankThatWantsItsShare) {
    const auto job = new_job(2);
    Rank borrower(job);
    Rank owner(job);
    const Pin window = borrower.pin(12 * mib);
    EXPECT_TRUE(borrower.memory.cached(borrower.somewhere, 10 * mib, Access::remote_read));
    borrower.memory.serve_host();
    EXPECT_EQ(borrower.counters.cache_entries, 1);
    EXPECT_FALSE(owner.pin(14 * mib));
    borrower.memory.serve_host();
    EXPECT_TRUE(owner.pin(14 * mib));
}

TEST(HostAccount, AListWaitsWhileTheHostIsFullAndFailsIfItHasNothing) {
    const auto job = new_job(2);
    Rank borrower(job);
    Rank starved(job);
    const ListMemory floor = starved.take(least_grant);
    Pin rest = borrower.memory.allocate(2 * share - least_grant, Access::all, 0);
    FreeList list(starved.memory, starved.counters, {"starved", 4 * kib, 0, 16, 16});
    for (std::size_t attempt = 1; attempt < FreeList::patience; ++attempt) {
        ASSERT_FALSE(Lease(list));
    }
    EXPECT_THAT([&] { list.acquire(); }, testing::ThrowsMessage<Error>(HasSubstr("host_pinned_limit")));
    rest.reset();
    EXPECT_TRUE(Lease(list));
}

TEST(HostAccount, LimitsFollowTheParameters) {
    const auto limits = [](std::size_t rank, std::size_t host) {
        const PinLimits found = PinLimits::of({.pinned_limit = rank, .host_pinned_limit = host}, 8, false);
        return std::pair(found.share, found.ceiling);
    };
    EXPECT_EQ(limits(0, 64 * mib), std::pair(8 * mib, 64 * mib));
    EXPECT_EQ(limits(20 * mib, 64 * mib), std::pair(8 * mib, 20 * mib));
    EXPECT_EQ(limits(20 * mib, 0), std::pair(20 * mib, 20 * mib));
    EXPECT_EQ(limits(0, 0), std::pair(share_of_host_memory(8), share_of_host_memory(1)));
}

TEST(HostDeaths, AStoppedRankKeepsWhatItHasAndADeadOneDoesNot) {
    auto job = new_job(2);
    job.pool_maximum = chunk;
    Child victim([&] {
        Rank rank(job);
        const ListMemory taken = rank.take();
        Child::pause_here(); // With the other rank's seat still to give.
        while (!rank.pin(24 * mib)) {
        }
        const Pin window = rank.pin(24 * mib);
        Child::pause_here();
    });
    ASSERT_TRUE(victim.has_paused());
    auto impatient = job;
    impatient.patience = 20ms;
    EXPECT_THAT(refusal_of(impatient), HasSubstr("no rank answered"));
    victim.send(SIGCONT);
    Rank survivor(job);
    ASSERT_TRUE(victim.has_paused());
    EXPECT_FALSE(survivor.pin(8 * mib));
    EXPECT_FALSE(survivor.take().pages);
    victim.kill_now();
    EXPECT_TRUE(survivor.pin(2 * share - mib));
    EXPECT_TRUE(survivor.take().pages);
    EXPECT_EQ(survivor.counters.pool_chunks_passed, 0);
}

TEST(HostDeaths, AChildOfADeadRankDoesNotKeepItAlive) {
    const auto job = new_job(2);
    Rank survivor(job);
    std::array<int, 2> lifeline{};
    ASSERT_EQ(pipe(lifeline.data()), 0);
    const OwnedDescriptor reading(lifeline[0]);
    const OwnedDescriptor writing(lifeline[1]);
    Child victim([&] {
        close(writing.get());
        Rank rank(job);
        const Pin window = rank.pin(24 * mib);
        const Child orphan([&] { EXPECT_EQ(read(reading.get(), lifeline.data(), 1), 0); });
        Child::pause_here();
    });
    ASSERT_TRUE(victim.has_paused());
    EXPECT_FALSE(survivor.pin(8 * mib));
    victim.kill_now();
    EXPECT_TRUE(survivor.pin(2 * share - mib));
}

/// Ends only if a chunk's bytes are not this rank's alone.
void churn(const Segment::Terms& job, int mark) {
    Rank rank(job, {mib, SIZE_MAX});
    Child::pause_here();
    std::minstd_rand random(static_cast<unsigned>(mark));
    std::array<ListMemory, 3> chunks;
    for (bool intact = true; intact;) {
        ListMemory& slot = chunks[random() % chunks.size()];
        intact = !slot.pin || is_all(slot, mark);
        slot.hand_back();
        slot = rank.take(page_size() << random() % 3, static_cast<Rail>(random() % 2));
        if (slot.pin) {
            intact = intact && is_all(slot, 0);
            fill_with(slot, mark);
        }
        rank.pin((1 + random() % 8) * mib);
        rank.pool().review();
    }
}

TEST(HostDeaths, RanksKilledAtRandomMomentsStrandNothing) {
    constexpr std::size_t victims = 15;
    auto job = new_job(victims + 1);
    job.pool_maximum = 16 * page_size();
    Rank survivor(job, {mib, SIZE_MAX});
    std::list<Child> running;
    for (int mark = 1; mark <= static_cast<int>(victims); ++mark) {
        ASSERT_TRUE(running.emplace_back([&] { churn(job, mark); }).has_paused());
        running.back().send(SIGCONT);
        std::this_thread::sleep_for(mark * 1ms);
        while (running.size() > (mark == victims ? 0 : 3)) {
            EXPECT_TRUE(WIFSIGNALED(running.front().kill_now()));
            running.pop_front();
        }
    }
    EXPECT_TRUE(survivor.pin(victims * mib + mib * 3 / 4));
    EXPECT_TRUE(survivor.take(job.pool_maximum).pages);
}

TEST(HostSegment, ItHasNoNameAndGoesWithItsLastRank) {
    const auto job = new_job(3);
    Child creator([&] {
        Rank rank(job);
        const ListMemory taken = rank.take();
        const struct stat file = open_segments().at(0);
        EXPECT_EQ(file.st_nlink, 0);
        EXPECT_EQ(file.st_mode & 0777, 0600);
        if (!testing::Test::HasFailure()) {
            Child::pause_here();
        }
    });
    ASSERT_TRUE(creator.has_paused());
    creator.kill_now();
    EXPECT_EQ(Rank(job).pool().size(), 0);
    EXPECT_TRUE(open_segments().empty());
}

TEST(HostSegment, TwoJobsShareNothing) {
    Rank one(new_job(2));
    Rank other(new_job(2));
    one.take().hand_back();
    EXPECT_EQ(other.pool().size(), 0);
    EXPECT_FALSE(other.pin(share));
}

TEST(HostSegment, AnotherUsersRankGetsNoSeat) {
    if (geteuid() != 0) {
        GTEST_SKIP() << "only root can become another user";
    }
    const auto job = new_job(2);
    Rank rank(job);
    EXPECT_EQ(Child([&] {
                  ASSERT_EQ(setuid(1), 0);
                  EXPECT_THAT(refusal_of(job), HasSubstr("belongs to another user"));
              }).wait(),
              0);
    EXPECT_EQ(Rank(job).counters.host_ranks, 2);
}

TEST(HostSegment, ARankInAContainerJoins) {
    const auto job = new_job(2);
    Rank outside(job);
    outside.take().hand_back();
    expect_in_container("4k", [&] {
        Rank inside(job);
        const ListMemory taken = inside.take();
        EXPECT_EQ(inside.counters.pool_chunks_passed, 1);
        EXPECT_FALSE(inside.pin(2 * share - least_grant)); // It cannot see the other's process, which lives.
    });
}

TEST(HostSegment, AFullFileSystemMeansPrivateChunksAndOneNote) {
    expect_in_container("4m", [] {
        const auto job = new_job(2);
        Rank first(job);
        Rank second(job);
        std::ofstream("/dev/shm/filler") << std::string(4 * mib, 'x');
        for (Rank* rank : {&first, &second, &first}) {
            const ListMemory taken = rank->take();
            EXPECT_TRUE(!taken.pages && is_all(taken, 0));
        }
        EXPECT_THAT(first.notes, testing::ElementsAre(HasSubstr("No space left")));
        EXPECT_TRUE(second.notes.empty());
        EXPECT_THAT(refusal_of(new_job(2)), HasSubstr("No space left"));
        std::filesystem::remove("/dev/shm/filler");
        EXPECT_TRUE(second.take().pages);
    });
}

TEST(HostSegment, AMissingFolderIsRefused) {
    auto job = new_job(2);
    job.folder = "/dev/shm/no such folder";
    EXPECT_THAT(refusal_of(job), HasSubstr("no such folder cannot be used (No such file"));
}

TEST(HostSegment, ALimitOnFileSizesRaisesNoSignal) {
    EXPECT_EQ(Child([] {
                  rlimit limit{mib, mib};
                  setrlimit(RLIMIT_FSIZE, &limit);
                  Rank rank(new_job(2));
                  const ListMemory taken = rank.take();
                  EXPECT_TRUE(taken.pages);
                  EXPECT_FALSE(rank.take().pages);
                  limit.rlim_cur = 0;
                  setrlimit(RLIMIT_FSIZE, &limit);
                  EXPECT_THAT(refusal_of(new_job(2)), HasSubstr("files are limited"));
              }).wait(),
              0);
}

} // namespace
} // namespace ibring
