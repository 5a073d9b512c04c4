#include "support/counters.hpp"

#include "support/harness.hpp"

#include <optional>
#include <vector>

namespace mpitest {
namespace {

int class_of(ibring::CounterKind kind) {
    switch (kind) {
    case ibring::CounterKind::level:
        return MPI_T_PVAR_CLASS_LEVEL;
    case ibring::CounterKind::peak:
        return MPI_T_PVAR_CLASS_HIGHWATERMARK;
    default:
        return MPI_T_PVAR_CLASS_COUNTER;
    }
}

class Session {
public:
    Session() {
        int provided = 0;
        MPI_Query_thread(&provided);
        CHECK(MPI_T_init_thread(provided, &provided) == MPI_SUCCESS);
        CHECK(MPI_T_pvar_session_create(&session_) == MPI_SUCCESS);
        for (const auto& counter : ibring::counter_table) {
            const std::string name = fmt::format("btl_ibring_{}", counter.name);
            int index = 0;
            if (MPI_T_pvar_get_index(name.c_str(), class_of(counter.kind), &index) != MPI_SUCCESS) {
                fail(fmt::format("MPI_T has no variable {} of the expected class", name));
            }
            int count = 0;
            CHECK(MPI_T_pvar_handle_alloc(session_, index, nullptr, &handles_.emplace_back(), &count) ==
                  MPI_SUCCESS);
            CHECK_THAT(count, ==, 1);
        }
    }
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;

    ~Session() {
        for (auto& handle : handles_) {
            MPI_T_pvar_handle_free(session_, &handle);
        }
        MPI_T_pvar_session_free(&session_);
        MPI_T_finalize();
    }

    [[nodiscard]] ibring::Counters read() const {
        ibring::Counters values;
        auto handle = handles_.begin();
        for (const auto& counter : ibring::counter_table) {
            CHECK(MPI_T_pvar_read(session_, *handle++, &(values.*counter.field)) == MPI_SUCCESS);
        }
        return values;
    }

private:
    MPI_T_pvar_session session_{};
    std::vector<MPI_T_pvar_handle> handles_;
};

std::optional<Session> session;

} // namespace

ibring::Counters counters() {
    if (!session) {
        session.emplace();
    }
    return session->read();
}

ibring::Counters since(const ibring::Counters& before) {
    ibring::Counters now = counters();
    for (const auto& counter : ibring::counter_table) {
        if (counter.kind == ibring::CounterKind::count) {
            now.*counter.field -= before.*counter.field;
        }
    }
    return now;
}

void close_counters() {
    session.reset();
}

} // namespace mpitest
