#include "mca/variables.hpp"

#include "common/text.hpp"

#include <fmt/format.h>

#include <map>
#include <unistd.h>

extern "C" {
#include <opal/util/keyval_parse.h>
}

namespace ibring::mca {
namespace {

/// Every parameter is a string to Open MPI, whose own parser would take "12x" for 12.
struct Variable {
    char* text;
    int index;
};

// Open MPI writes here until it deregisters the component, which may be after static destructors have run.
std::array<Variable, 128> variables;

std::string help_of(const Parameter& parameter) {
    const Parameter::Syntax& syntax = parameter.syntax;
    return fmt::format("{}. Values: {}{}{}", parameter.help, syntax.accepted,
                       syntax.unit.empty() ? "" : ". Unit: ", syntax.unit);
}

constexpr std::string_view name_prefix = "btl_ibring_";

/// Open MPI's parser has no argument for its callback.
std::vector<std::string> keys_in_file;

/// The files from which Open MPI has taken parameters, those of --tune and -am included.
std::vector<std::string> parameter_files() {
    std::vector<std::string> files;
    for (const char* name :
         {"param_files", "override_param_file", "param_file_prefix", "envar_file_prefix"}) {
        const char* const* list = nullptr;
        const int index = mca_base_var_find("opal", "mca", "base", name);
        if (index < 0 ||
            mca_base_var_get_value(index, static_cast<void*>(&list), nullptr, nullptr) != OPAL_SUCCESS ||
            list == nullptr || *list == nullptr) {
            continue;
        }
        for (const std::string_view part : split(*list, ',')) {
            for (const std::string_view file : split(part, ':')) {
                files.emplace_back(file);
            }
        }
    }
    return files;
}

/// Each name that starts like one of ours, with the file that sets it. The command line's are in the
/// environment.
std::map<std::string, std::string> names_set() {
    std::map<std::string, std::string> names;
    for (const std::string& file : parameter_files()) {
        opal_util_keyval_parse(
            file.c_str(), [](const char* key, const char* /*value*/) { keys_in_file.emplace_back(key); });
        for (const std::string& key : keys_in_file) {
            names.emplace(key, file);
        }
        keys_in_file = {};
    }
    constexpr std::string_view exported = "OMPI_MCA_";
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string_view assignment = *entry;
        if (assignment.starts_with(exported)) {
            names.emplace(assignment.substr(exported.size(), assignment.find('=') - exported.size()), "");
        }
    }
    std::erase_if(names, [](const auto& entry) { return !entry.first.starts_with(name_prefix); });
    return names;
}

/// Open MPI ignores a misspelt parameter in silence.
void warn_of_unknown_names(const Reporter& reporter) {
    for (const auto& [full_name, file] : names_set()) {
        const std::string name = full_name.substr(name_prefix.size());
        if (const Parameter* found = find_parameter(name); found == nullptr || found->name != name) {
            reporter.warning(
                {"",
                 fmt::format("{}there is no parameter {}, so it has no effect",
                             file.empty() ? "" : file + ": ", full_name),
                 fmt::format("check the spelling; the nearest is btl_ibring_{}", nearest_parameter(name))});
        }
    }
}

void register_counter(const mca_base_component_t& component, std::string_view name, std::string_view help,
                      int variable_class, std::uint64_t& value, mca_base_get_value_fn_t read) {
    static_assert(sizeof value == sizeof(unsigned long long));
    // IWG: Open MPI invalidates the variable before it unloads the memory that holds the value.
    const auto flags = static_cast<mca_base_pvar_flag_t>(
        MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS | MCA_BASE_PVAR_FLAG_IWG);
    mca_base_component_pvar_register(&component, std::string(name).c_str(), std::string(help).c_str(),
                                     OPAL_INFO_LVL_4, variable_class, MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG,
                                     nullptr, MCA_BASE_VAR_BIND_NO_OBJECT, flags, read, nullptr, nullptr,
                                     &value);
}

int class_of(CounterKind kind) {
    switch (kind) {
    case CounterKind::count:
        return MCA_BASE_PVAR_CLASS_COUNTER;
    case CounterKind::level:
        return MCA_BASE_PVAR_CLASS_LEVEL;
    default:
        return MCA_BASE_PVAR_CLASS_HIGHWATERMARK;
    }
}

} // namespace

void register_parameters(const mca_base_component_t& component) {
    const Settings defaults;
    for (std::size_t i = 0; const Parameter& parameter : parameters()) {
        Variable& variable = variables.at(i++);
        std::string initial = parameter.syntax.format(defaults); // Open MPI keeps a copy.
        variable.text = initial.data();
        variable.index = mca_base_component_var_register(
            &component, std::string(parameter.name).c_str(), help_of(parameter).c_str(),
            MCA_BASE_VAR_TYPE_STRING, nullptr, 0, mca_base_var_flag_t{},
            static_cast<mca_base_var_info_lvl_t>(OPAL_INFO_LVL_1 + parameter.level - 1),
            MCA_BASE_VAR_SCOPE_READONLY, static_cast<void*>(&variable.text));
    }
}

void read_parameters(Job& job) {
    if (job.first_in_job()) {
        warn_of_unknown_names(job.reporter);
    }
    for (std::size_t i = 0; const Parameter& parameter : parameters()) {
        const Variable& variable = variables.at(i++);
        mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
        mca_base_var_get_value(variable.index, nullptr, &source, nullptr);
        if (source != MCA_BASE_VAR_SOURCE_DEFAULT) {
            set_parameter(job.settings, parameter.name, variable.text != nullptr ? variable.text : "");
            job.given.emplace(parameter.name);
        }
    }
    reconcile(job.settings, job.given);
    validate(job.settings);
}

void register_counters(const mca_base_component_t& component, Counters& counters,
                       std::uint64_t& fabric_in_use, mca_base_get_value_fn_t read) {
    for (const CounterInfo& counter : counter_table) {
        register_counter(component, counter.name, counter.help, class_of(counter.kind),
                         counters.*counter.field, read);
    }
    register_counter(component, "fabric_in_use", "The fabric that this rank runs on: 0 none, 1 verbs, 2 UCX",
                     MCA_BASE_PVAR_CLASS_GENERIC, fabric_in_use, read);
}

} // namespace ibring::mca
