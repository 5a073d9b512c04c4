#include "layout.h"
#include "mca/opal.hpp"

#include <gmock/gmock.h>

extern "C" const std::size_t layout_in_c[];

TEST(C11Atomics, CxxSeesTheStructuresAsOpenMpiDoes) {
    const std::array layout{SHARED_LAYOUT};
    EXPECT_THAT(layout, testing::ElementsAreArray(layout_in_c, layout.size()));
}
