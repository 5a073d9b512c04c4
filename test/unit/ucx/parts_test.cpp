// The parts of the fabric that call no UCX.
#include "fabric/ucx/message_order.hpp"
#include "fabric/ucx/transport_list.hpp"

#include <gtest/gtest.h>

#include <array>

namespace ibring::ucx {
namespace {

TEST(UcxMessageOrder, HandlesEveryPermutationInOrderAndConfirmsOnlyWhatItHandled) {
    std::array<std::uint64_t, 4> arrivals{0, 1, 2, 3};
    do {
        MessageOrder sender;
        MessageOrder receiver;
        for (std::uint64_t sequence = 0; sequence < arrivals.size(); ++sequence) {
            ASSERT_EQ(sender.next_sequence(), sequence);
        }
        const std::uint64_t all = sender.ask_for_receipt();
        ASSERT_TRUE(sender.receipt_due());
        receiver.receive(sender.make_receipt(1)); // It overtakes them all.
        EXPECT_FALSE(sender.receipt_due());

        std::uint64_t handled = 0;
        for (const std::uint64_t sequence : arrivals) {
            EXPECT_FALSE(sender.confirmed(all));
            const std::array content{static_cast<std::byte>(sequence)};
            receiver.receive({1, sequence, 100 + sequence}, content,
                             [&](const DataHeader& header, Bytes bytes) {
                                 EXPECT_EQ(header.address, 100 + handled);
                                 EXPECT_EQ(bytes[0], static_cast<std::byte>(handled));
                                 ++handled;
                             });
            if (receiver.receipt_due()) {
                sender.receive(receiver.make_receipt(2));
            }
        }
        EXPECT_EQ(handled, all);
        EXPECT_TRUE(sender.confirmed(all));
        EXPECT_FALSE(sender.receipt_due() || receiver.receipt_due());
    } while (std::ranges::next_permutation(arrivals).found);
}

TEST(UcxTransportList, ReadsNamesAliasesAndExclusions) {
    const auto allowed = [](std::string_view list) {
        const SharedTransports shared = SharedTransports::allowed_by(list);
        return std::string(shared.posix ? "p" : "") + (shared.sysv ? "s" : "") + (shared.cma ? "c" : "");
    };
    EXPECT_EQ(allowed("all"), "psc");
    EXPECT_EQ(allowed("rc,sm,self"), "psc");
    EXPECT_EQ(allowed("mm,tcp"), "ps");
    EXPECT_EQ(allowed("\\posix,cma"), "pc");
    EXPECT_EQ(allowed("tcp"), "");
    EXPECT_EQ(allowed("^cma"), "ps");
    EXPECT_EQ(allowed("^tcp,shm"), "");
    EXPECT_EQ(allowed("^ud"), "psc");
}

} // namespace
} // namespace ibring::ucx
