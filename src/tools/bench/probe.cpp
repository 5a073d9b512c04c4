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
            const std::string name(file.substr(prefix.size(), file.find('.') - prefix.size()));
            static_cast<std::vector<std::string>*>(found)->push_back(framework + "/" + name);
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
        const std::string name = "btl_ibring_" + std::string(counter_table[row].name);
        int index = 0;
        int count = 0;
        if (counter_table[row].kind == CounterKind::count &&
            MPI_T_pvar_get_index(name.c_str(), MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS) {
            MPI_T_pvar_handle_alloc(session_, index, nullptr, &handles_[row], &count);
        }
    }
}

CounterProbe::~CounterProbe() {
    if (started_) {
        MPI_T_pvar_session_free(&session_);
        MPI_T_finalize();
    }
}

std::vector<std::uint64_t> CounterProbe::read() const {
    std::vector<std::uint64_t> values(handles_.size());
    for (std::size_t row = 0; row < handles_.size(); ++row) {
        if (handles_[row] != MPI_T_PVAR_HANDLE_NULL) {
            MPI_T_pvar_read(session_, handles_[row], &values[row]);
        }
    }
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
    return {};
}

} // namespace ibring::bench
