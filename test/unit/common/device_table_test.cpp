#include "config/device_table.hpp"
#include "config/parameters.hpp"

#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

namespace ibring {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

const DeviceIdentity connectx5{0x02c9, 4119, "mlx5_core"};
const DeviceIdentity soft_roce{0xffffff, 0, "rxe"};
constexpr std::string_view no_site_file = "/nonexistent/devices.ini";

Settings tuned(const DeviceTable& table, const DeviceIdentity& device) {
    Settings settings;
    table.apply(settings, device, ParameterNames{});
    return settings;
}

DeviceTable table_of(std::string_view text) {
    DeviceTable table;
    table.add(text, "site.ini");
    return table;
}

class TemporaryFile {
public:
    TemporaryFile(const std::string& name, std::string_view text)
        : path(testing::TempDir() + name + std::to_string(getpid())) {
        std::ofstream(path) << text;
    }
    ~TemporaryFile() { unlink(path.c_str()); }

    const std::string path;
};

TEST(DeviceTable, KnowsEachFamilyAndSaysWhichAreUntested) {
    const DeviceTable table = DeviceTable::load({}, no_site_file);
    const std::vector<std::pair<DeviceIdentity, bool>> families = {{{0x02c9, 4099, "mlx4_core"}, false},
                                                                   {connectx5, false},
                                                                   {{0x14e4, 5968, "bnxt_en"}, false},
                                                                   {{0x8086, 5522, "ice"}, false},
                                                                   {{0x1425, 25607, "cxgb4"}, false},
                                                                   {{0x1414, 186, "mana"}, false},
                                                                   {soft_roce, true},
                                                                   {{0x626d74, 1, "siw"}, true},
                                                                   {DeviceIdentity::ucx(), true}};
    for (const auto& [device, tested] : families) {
        const auto sections = table.matching(device);
        ASSERT_EQ(sections.size(), 1U) << device.driver;
        EXPECT_EQ(sections[0]->tested, tested) << device.driver;
        EXPECT_NO_THROW(validate(tuned(table, device)));
    }
    EXPECT_TRUE(table.matching({0x1234, 1, "unheard_of"}).empty());
}

TEST(DeviceTable, EveryGivenSelectorMustMatch) {
    const DeviceTable table = table_of("[a]\nvendor = 0x2c9, 5\npart = 4119\ndriver = mlx5_core\n");
    EXPECT_EQ(table.matching(connectx5).size(), 1U);
    EXPECT_TRUE(table.matching({6, 4119, "mlx5_core"}).empty());
    EXPECT_TRUE(table.matching({5, 4120, "mlx5_core"}).empty());
    EXPECT_TRUE(table.matching({5, 4119, "rxe"}).empty());
    EXPECT_EQ(table_of("[a]\ndriver = any\n").matching(soft_roce).size(), 1U);
}

TEST(DeviceTable, UserBeatsNamedFileBeatsSiteFileBeatsBuiltIn) {
    const TemporaryFile site("site", "[s]\ndriver=rxe\nmax_inline=1\nread_depth=1\nmax_rings=1\n");
    const TemporaryFile named("named", "[n]\ndriver=rxe\nread_depth=2\nmax_rings=2\n");
    Settings settings{.device_file = named.path, .max_rings = 3};
    const auto applied =
        DeviceTable::load(settings, site.path).apply(settings, soft_roce, ParameterNames{"max_rings"});
    EXPECT_EQ(settings.max_inline, 1U);
    EXPECT_EQ(settings.read_depth, 2U);
    EXPECT_EQ(settings.max_rings, 3U);
    EXPECT_EQ(applied.back().where, named.path + ":3");
    EXPECT_EQ(std::ranges::count(applied, "read_depth", &DeviceTable::Default::name), 1);
}

TEST(DeviceTable, YieldsToAUsersValueThatItContradicts) {
    Settings settings{.send_buffers_max = 8};
    table_of("[a]\ndriver = rxe\nsend_buffers_min = 32\n")
        .apply(settings, soft_roce, ParameterNames{"send_buffers_max"});
    EXPECT_EQ(settings.send_buffers_min, 8U);
    EXPECT_EQ(settings.send_buffers_max, 8U);
}

TEST(DeviceTable, ReadsTheSameHoweverItWasTyped) {
    for (const std::string_view text : {
             "[a]\ndriver = rxe\nring_size = 32k\n",
             "[a]\r\ndriver = rxe\r\nring_size = 32k\r\n",
             "[a]\rdriver = rxe\rring_size = 32k",
             "\xef\xbb\xbf[a]\ndriver = rxe\nring_size = 32k",
             "[A]\nDRIVER = RXE\nRing_Size = 32K\n",
             "\n\n  [ a ]  \n\tdriver\t=\trxe \n ring_size=32 KiB \n\n",
             "# one\n; two\n[rack #2] # three\ndriver = rxe ; four\nring_size = 32k# five\n",
             "[a]\ndriver = 'siw, rxe'\nbtl_ibring_ring_size\xc2\xa0= \"32768\"\n",
         }) {
        EXPECT_EQ(tuned(table_of(text), soft_roce).ring_size, 32 * kib) << text;
    }
}

TEST(DeviceTable, AListMayBeOfAnyLength) {
    for (std::size_t padding = 0; padding < 8; ++padding) {
        std::string drivers = "driver = x" + std::string(padding, 'x');
        for (int other = 0; other < 60; ++other) {
            drivers += ", other";
        }
        const DeviceTable table = table_of("[a]\n" + drivers + ", rxe ; and no more\nmax_rings = 3\n");
        EXPECT_EQ(tuned(table, soft_roce).max_rings, 3U);
    }
}

TEST(DeviceTable, TitlesAreOnlyLabelsAndCommentsMayBeLong) {
    const std::string comment = "# " + std::string(500, 'x') + " ring_size = 1k\n";
    const DeviceTable table = table_of(comment + "[a]\ndriver = rxe\n  max_rings = 3 " + comment +
                                       "[a]\ndriver = siw\nmax_rings = 4\n[]\ndriver = any\nmtu = 512\n");
    const Settings settings = tuned(table, soft_roce);
    EXPECT_EQ(settings.max_rings, 3U);
    EXPECT_EQ(settings.mtu, 512U);
    EXPECT_EQ(settings.ring_size, Settings{}.ring_size);
    EXPECT_EQ(table.matching(soft_roce).at(0)->where, "site.ini:2");
}

TEST(DeviceTable, AnUnknownKeyIsAWarning) {
    const DeviceTable table = table_of("[a]\ndriver = rxe\nring_sise = 1k\nmax_rings = 3\n");
    EXPECT_EQ(tuned(table, soft_roce).max_rings, 3U);
    ASSERT_EQ(table.warnings().size(), 1U);
    EXPECT_THAT(table.warnings()[0].what(),
                AllOf(HasSubstr("site.ini:3:"), HasSubstr("nearest is 'ring_size'")));
    EXPECT_TRUE(DeviceTable::load({}, no_site_file).warnings().empty());
}

TEST(DeviceTable, NamesTheLineAndTheRemedy) {
    struct Mistake {
        std::string_view text, where, hint;
    };
    for (const Mistake& mistake : std::vector<Mistake>{
             {"[a]\r\n\r\ndriver = siw\r\nring_size 1k\r\n",
              "site.ini:4:", "cannot understand 'ring_size 1k'"},
             {"\n[a]\nvendr = 1\n", "site.ini:2:", "which devices"},
             {"[a]\ndriver = rxe\nring_size = big\n", "site.ini:3:", "'big' is not a valid value"},
             {"[a]\ndriver = rxe\nif_include = rxe0\n", "site.ini:3:", "as an MCA parameter"},
             {"[a]\ndriver = rxe\nmtu = 512\nMTU = 1024\n", "site.ini:4:", "comes twice"},
             {"[a]\nvendor = 1\npart = 4119;4121\n", "site.ini:3:", "with commas"},
             {"[a]\nvendor = 0x100000000\n", "site.ini:2:", "not a valid vendor"},
             {"[a]\nvendor =\n", "site.ini:2:", "not a valid vendor"},
             {"[a]\ndriver = rxe siw\n", "site.ini:2:", "with commas"},
             {"[a]\ndriver = rxe\ntested = maybe\n", "site.ini:3:", "yes or no"},
             {"[rxe]\nring_size = 1k\n[b]\n", "site.ini:1:", "which devices"},
             {"[a]\ndriver = rxe\n[b]\npart = 1\n", "site.ini:3:", "which devices"},
             {"ring_size = 1k\n", "site.ini:1:", "outside any section"},
             {"[a\n", "site.ini:1:", "cannot understand"},
             {std::string_view("\xff\xfe[\0a\0]\0", 8), "site.ini:", "UTF-8"},
         }) {
        EXPECT_THAT([&] { table_of(mistake.text); },
                    ThrowsMessage<Error>(AllOf(HasSubstr(mistake.where), HasSubstr(mistake.hint))))
            << mistake.text;
    }
}

TEST(DeviceTable, ANamedFileMustBeReadable) {
    const TemporaryFile fifo("fifo", "");
    unlink(fifo.path.c_str());
    ASSERT_EQ(mkfifo(fifo.path.c_str(), 0600), 0);
    for (const char* path : {"/nonexistent/file", "/", "/dev/zero", fifo.path.c_str()}) {
        EXPECT_THAT([&] { DeviceTable::load({.device_file = path}, no_site_file); },
                    ThrowsMessage<Error>(HasSubstr(std::string("cannot read the device file ") + path)));
    }
}

// Open MPI ignores a misspelt parameter, so nothing else would notice one.
TEST(Profiles, SetOnlyValidParameters) {
    for (const std::string name : {"low-latency", "low-memory"}) {
        std::ifstream file(IBRING_SOURCE_DIR "/config/" + name + ".conf");
        Settings settings;
        int count = 0;
        for (std::string line; std::getline(file, line);) {
            std::string option;
            std::string parameter;
            std::string value;
            if (std::istringstream(line) >> option >> parameter >> value && option == "--mca") {
                set_parameter(settings, parameter.substr(std::string_view("btl_ibring_").size()), value);
                ++count;
            }
        }
        EXPECT_GT(count, 0) << name;
        EXPECT_NO_THROW(validate(settings));
    }
}

} // namespace
} // namespace ibring
