#include "tools/info/open_mpi.hpp"

#include <gtest/gtest.h>

#include <sstream>

namespace ibring::info {
namespace {

Listing listing_of(const char* text) {
    std::istringstream output(text);
    return Listing::parse(output);
}

TEST(OmpiInfoListing, KeepsOnlyWhatSomeoneSet) {
    const Listing listing =
        listing_of("Open MPI v4.1.4\n"
                   "mca:btl:ibring:version:\"api:3.1.0\"\n"
                   "mca:btl:ibring:pvar:btl_ibring_gets:class:counter\n"
                   "mca:btl:ibring:param:btl_ibring_mtu:value:0\n"
                   "mca:btl:ibring:param:btl_ibring_mtu:source:default\n"
                   "mca:btl:ibring:param:btl_ibring_if_include:value:\"mlx5_0:1\"\n"
                   "mca:btl:ibring:param:btl_ibring_if_include:source:file (/etc/x.conf:3)\n");
    EXPECT_EQ(listing.version, "4.1.4");
    EXPECT_TRUE(listing.has_plugin);
    EXPECT_EQ(listing.complaint, "");
    EXPECT_EQ(listing.parameters,
              (std::vector<UserParameter>{{"if_include", "mlx5_0:1", "file (/etc/x.conf:3)"}}));
}

TEST(OmpiInfoListing, KeepsTheLoadersComplaint) {
    const Listing listing = listing_of("Open MPI v5.0.7\nunable to open mca_btl_ibring: undefined symbol\n");
    EXPECT_FALSE(listing.has_plugin);
    EXPECT_EQ(listing.complaint, "unable to open mca_btl_ibring: undefined symbol");
}

} // namespace
} // namespace ibring::info
