// Real threads at the gate. Under ThreadSanitizer, the plain counter shows any entry that is not ordered.
#include "engine/gate.hpp"

#include <gtest/gtest.h>

#include <thread>

namespace ibring {
namespace {

class Gates : public testing::Test {
protected:
    Gates() {
        gate.admit_stand_in([this] { ++returns; });
    }

    void count() {
        const std::uint64_t before = total;
        std::atomic_signal_fence(std::memory_order_seq_cst);
        total = before + 1;
    }

    /// Takes over again and again, until it has done so this often.
    std::jthread start_stand_in(std::uint64_t takeovers) {
        return std::jthread([this, takeovers] {
            gate.enable_fast_entry();
            for (std::uint64_t done = 0; done < takeovers; std::this_thread::yield()) {
                if (const auto lock = gate.take_over()) {
                    count();
                    ++done;
                }
            }
            finished = true;
        });
    }

    std::uint64_t enter_until_finished() {
        std::uint64_t entries = 0;
        for (; !finished; ++entries) {
            {
                const Gate::Entered entered(gate);
                count();
            }
            if (entries % 64 == 0) {
                std::this_thread::yield();
            }
        }
        return entries;
    }

    bool threaded = false;
    Gate gate{threaded};
    std::uint64_t total = 0;
    std::uint64_t returns = 0;
    std::atomic<bool> finished = false;
};

TEST_F(Gates, TheProgramAndTheThreadAreNeverInsideTogether) {
    std::jthread stand_in = start_stand_in(1000);
    const std::uint64_t entries = enter_until_finished();
    stand_in.join();
    EXPECT_EQ(total, entries + 1000);
}

TEST_F(Gates, ThreadsThatAreTurnedOnLaterExcludeEachOther) {
    gate.enable_fast_entry();
    {
        const Gate::Entered entered(gate);
    }
    ASSERT_TRUE(gate.try_enter_unlocked());
    gate.leave_unlocked();
    threaded = true;

    std::uint64_t others = 0;
    std::jthread other([&] { others = enter_until_finished(); });
    std::jthread stand_in = start_stand_in(200);
    const std::uint64_t entries = enter_until_finished();
    other.join();
    stand_in.join();
    EXPECT_EQ(total, entries + others + 200);
}

TEST_F(Gates, TheThreadStaysOutWhileTheProgramIsInsideAndResumesUntilItReturns) {
    gate.enable_fast_entry();
    {
        const Gate::Entered entered(gate);
        EXPECT_FALSE(gate.take_over());
        const Gate::Outside callback(gate);
        EXPECT_TRUE(gate.take_over());
        EXPECT_TRUE(gate.resume());
    }
    EXPECT_EQ(returns, 1);
    EXPECT_FALSE(gate.resume());
}

} // namespace
} // namespace ibring
