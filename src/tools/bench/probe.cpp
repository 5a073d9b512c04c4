#include "tools/bench/probe.hpp"

#include "ibring/counters.hpp"

#include <link.h>

#include <algorithm>

namespace ibring::bench {
namespace {

int note_component(dl_phdr_info* object, std::size_t /*size*/, void* found) {
    std::string_view file = object->dlpi_name;
    file.remove_prefix(file.rfind('/') + 1);
    for (const std::string framework : {"pml", "mtl", "btl"}) {
        const std::string prefix = "mca_" + framework + "_";
        if (file.starts_with(prefix)) {
            const std::string_view name = file.substr(prefix.size(), file.find('.') - prefix.size());
            static_cast<std::vector<std::string>*>(found)->push_back((framework + "/").append(name));
        }
    }
    return 0;
}

} // namespace

std::vector<std::string> loaded_components() {
    std::vector<std::string> found;
    dl_iterate_phdr(note_component, &found);
    std::ranges::sort(found, std::greater{});
    return found;
}

CounterProbe::CounterProbe(bool wanted) : handles_(counter_table.size(), MPI_T_PVAR_HANDLE_NULL) {
    int provided = 0;
    started_ = wanted && MPI_T_init_thread(MPI_THREAD_SINGLE, &provided) == MPI_SUCCESS;
    if (!started_) {
        return;
    }
    MPI_T_pvar_session_create(&session_);
    for (std::size_t row = 0; row < counter_table.size(); ++row) {
        if (counter_table[row].kind == CounterKind::count) {
            handles_[row] = open(counter_table[row].name, MPI_T_PVAR_CLASS_COUNTER);
        }
    }
    fabric_ = open("fabric_in_use", MPI_T_PVAR_CLASS_GENERIC);
}

MPI_T_pvar_handle CounterProbe::open(std::string_view name, int variable_class) const {
    MPI_T_pvar_handle handle = MPI_T_PVAR_HANDLE_NULL;
    int index = 0;
    int count = 0;
    if (MPI_T_pvar_get_index(("btl_ibring_" + std::string(name)).c_str(), variable_class, &index) ==
        MPI_SUCCESS) {
        MPI_T_pvar_handle_alloc(session_, index, nullptr, &handle, &count);
    }
    return handle;
}

std::uint64_t CounterProbe::value(MPI_T_pvar_handle handle) const {
    std::uint64_t found = 0;
    if (handle != MPI_T_PVAR_HANDLE_NULL) {
        MPI_T_pvar_read(session_, handle, &found);
    }
    return found;
}

CounterProbe::~CounterProbe() {
    if (started_) {
        MPI_T_pvar_session_free(&session_);
        MPI_T_finalize();
    }
}

std::vector<std::uint64_t> CounterProbe::read() const {
    std::vector<std::uint64_t> values(handles_.size());
    std::ranges::transform(handles_, values.begin(), [&](MPI_T_pvar_handle handle) { return value(handle); });
    return values;
}

std::uint64_t CounterProbe::messages_sent() const {
    const std::vector<std::uint64_t> values = read();
    Counters counters;
    for (std::size_t row = 0; row < values.size(); ++row) {
        counters.*counter_table[row].field = values[row];
    }
    return counters.ring_sends + counters.queue_sends;
}

std::string CounterProbe::fabric() const {
    constexpr std::array names = {"", "verbs", "ucx"};
    const std::uint64_t number = value(fabric_);
    return number < names.size() ? names[number] : "";
}

} // namespace ibring::bench
