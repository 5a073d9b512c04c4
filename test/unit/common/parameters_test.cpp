#include "common/text.hpp"
#include "config/parameters.hpp"

#include <gmock/gmock.h>

#include <map>

namespace ibring {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// What the plugin makes of these parameters.
Settings settings_from(const std::map<std::string, std::string>& values) {
    Settings settings;
    ParameterNames given;
    for (const auto& [name, text] : values) {
        set_parameter(settings, name, text);
        given.insert(name);
    }
    reconcile(settings, given);
    validate(settings);
    return settings;
}

TEST(Text, SizesTakeSuffixesInEitherCase) {
    for (const char* text : {"65536", "64k", "64K", " 64 k ", "64kB", "64KiB", "0x10000"}) {
        EXPECT_EQ(parse_size(text), 64 * kib) << text;
    }
    EXPECT_EQ(parse_size("3M"), 3 * mib);
    EXPECT_EQ(parse_size("5g"), 5 * kib * mib);
}

TEST(Text, MalformedAndOverflowingSizesAreRefused) {
    for (const char* text : {"", "k", "-1", "+1", "12x", "1.5m", "1kk", "1 2", "0x", "4t", "17179869184g",
                             "18446744073709551616"}) {
        EXPECT_EQ(parse_size(text), std::nullopt) << text;
    }
}

TEST(Text, SizesAreWrittenAsShortlyAsIsExact) {
    EXPECT_EQ(format_size(0), "0");
    EXPECT_EQ(format_size(8256), "8256");
    EXPECT_EQ(format_size(1536 * kib), "1536k");
    EXPECT_EQ(format_size(2 * mib * mib), "2048g");
}

TEST(Text, SplitKeepsEmptyPartsButNotBlankText) {
    EXPECT_THAT(split(" a, b ,,", ','), ElementsAre("a", "b", "", ""));
    EXPECT_THAT(split(" ", ','), ElementsAre());
}

TEST(Parameters, DefaultsAreValidAndReadBack) {
    const Settings defaults;
    EXPECT_NO_THROW(validate(defaults));
    for (const Parameter& parameter : parameters()) {
        Settings settings;
        const std::string text = parameter.syntax.format(defaults);
        set_parameter(settings, parameter.name, text);
        EXPECT_EQ(parameter.syntax.format(settings), text) << parameter.name;
    }
}

TEST(Parameters, EachRowSetsAFieldOfItsOwn) {
    for (const Parameter& changed : parameters()) {
        Settings settings;
        const std::string before = changed.syntax.format(settings);
        for (const char* text :
             {"1", "2", "100", "4096", "verbs", "ud", "kernel_queues", "write", "off", "bad_key"}) {
            if (changed.syntax.parse(settings, text) && changed.syntax.format(settings) != before) {
                break;
            }
        }
        for (const Parameter& other : parameters()) {
            EXPECT_EQ(other.syntax.format(settings) != other.syntax.format(Settings{}), &other == &changed)
                << "setting " << changed.name << ", reading " << other.name;
        }
    }
}

TEST(Parameters, WordsAndListsIgnoreCaseAndBlanks) {
    const Settings settings = settings_from({{"fabric", " UCX"},
                                             {"connector", "rdmacm"},
                                             {"cache", "hooks"},
                                             {"rendezvous", "Write"},
                                             {"stats", "TRUE"},
                                             {"gid_index", "3"},
                                             {"pkey", "0x8001"},
                                             {"disable", "SRQ, inline"}});
    EXPECT_EQ(settings.fabric, FabricChoice::ucx);
    EXPECT_EQ(settings.connector, ConnectorChoice::rdmacm);
    EXPECT_EQ(settings.cache, CacheMode::hooks);
    EXPECT_EQ(settings.rendezvous, RendezvousMode::write);
    EXPECT_TRUE(settings.stats);
    EXPECT_EQ(settings.gid_index, 3);
    EXPECT_EQ(settings.pkey, 0x8001U);
    EXPECT_TRUE(settings.disable.srq && settings.disable.inline_data);
    EXPECT_FALSE(settings.disable.ud || settings.disable.atomics || settings.disable.in_order);
}

TEST(Parameters, TakeQuotesAndCommentsAsFilesHaveThem) {
    for (const char* text :
         {"\"a,b\"", "'a,b'", "a,b # the fast ones", "a,b\t#x", " \"a,b\"  # it's \"ours\""}) {
        EXPECT_EQ(settings_from({{"if_include", text}}).if_include, "a,b") << text;
    }
    EXPECT_EQ(settings_from({{"if_include", "# none"}}).if_include, "");
    EXPECT_EQ(settings_from({{"device_file", "/a#b"}}).device_file, "/a#b");
    EXPECT_EQ(settings_from({{"device_file", "'/a #b' # c"}}).device_file, "/a #b");
    EXPECT_THROW(settings_from({{"ring_size", "\"64k"}}), Error);
}

TEST(Parameters, ABadValueNamesItselfAndWhatIsAllowedAndChangesNothing) {
    const std::vector<std::array<std::string, 3>> cases = {
        {"ring_size", "1000", "1k to 4m"},     {"ring_size", "2000", "multiple of 64"},
        {"ring_size", "8m", "1k to 4m"},       {"eager_limit", "2m", "256 to 1m"},
        {"pipeline_depth", "0", "1 to 64"},    {"chunk_size", "big", "4k to 1g"},
        {"mtu", "1500", "power of two"},       {"fabric", "tcp", "auto, verbs or ucx"},
        {"gid_index", "-2", "auto, or 0 to"},  {"stats", "2", "0 or 1"},
        {"disable", "ud,sqr", "list of ud, "}, {"max_transfer", "1", "0, or 4k"},
    };
    for (const auto& test : cases) {
        Settings settings;
        EXPECT_THAT([&] { set_parameter(settings, test[0], test[1]); },
                    ThrowsMessage<Error>(AllOf(HasSubstr("btl_ibring_" + test[0]),
                                               HasSubstr("'" + test[1] + "'"), HasSubstr(test[2]))));
        const Parameter::Syntax& syntax = find_parameter(test[0])->syntax;
        EXPECT_EQ(syntax.format(settings), syntax.format(Settings{}));
    }
}

TEST(Parameters, AMisspeltNameGetsTheNearest) {
    EXPECT_THAT([] { settings_from({{"RingSize", "1k"}}); },
                ThrowsMessage<Error>(HasSubstr("nearest is btl_ibring_ring_size")));
    EXPECT_EQ(nearest_parameter("pipline_dept"), "pipeline_depth");
}

TEST(Parameters, OneOfAPairMovesTheOther) {
    EXPECT_EQ(settings_from({{"send_buffers_max", "1"}}).send_buffers_min, 1U);
    EXPECT_EQ(settings_from({{"send_buffers_min", "5000"}}).send_buffers_max, 5000U);

    const Settings many = settings_from({{"receive_buffers_min", "50000"}});
    EXPECT_EQ(many.receive_buffers_max, 50000U);
    EXPECT_EQ(many.cq_size, 50064U);

    const Settings few = settings_from({{"cq_size", "66"}});
    EXPECT_EQ(few.receive_buffers_max, 2U);
    EXPECT_EQ(few.receive_buffers_min, 2U);
}

TEST(Parameters, ContradictionsNameBothSides) {
    const std::vector<std::array<std::string, 4>> cases = {
        {"send_buffers_min", "9", "send_buffers_max", "8"},
        {"receive_buffers_min", "9", "receive_buffers_max", "8"},
        {"receive_buffers_max", "100", "cq_size", "163"},
        {"receive_buffers_min", "100", "cq_size", "163"},
        {"if_include", "rxe0", "if_exclude", "rxe1"},
        {"connector", "ud", "disable", "ud"},
    };
    for (const auto& test : cases) {
        EXPECT_THAT(([&] { settings_from({{test[0], test[1]}, {test[2], test[3]}}); }),
                    ThrowsMessage<Error>(AllOf(HasSubstr(test[0]), HasSubstr(test[2]))));
    }
}

} // namespace
} // namespace ibring
