// What the plugin leaves behind, and MPI_T on either side of MPI's life.
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

using namespace mpitest;

namespace {

bool is_mapped(std::string_view library) {
    std::ostringstream maps;
    maps << std::ifstream("/proc/self/maps").rdbuf();
    return maps.str().find(library) != std::string::npos;
}

/// The modelled adapter's thread stands for hardware, and stays.
std::ptrdiff_t threads() {
    std::ptrdiff_t count = 0;
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;
        std::ifstream(thread.path() / "comm") >> name;
        count += name != "model" ? 1 : 0;
    }
    return count;
}

void communicate() {
    for (Seed round = 0; round < 100; ++round) {
        all_to_all(round == 0 ? 256 * kib : 8, round);
    }
}

void unloads() {
    const std::ptrdiff_t threads_before = threads();
    MPI_Init(nullptr, nullptr);
    communicate();
    CHECK(is_mapped("mca_btl_ibring.so"));
    const char* fabric = std::getenv("OMPI_MCA_btl_ibring_fabric");
    const bool on_ucx = fabric != nullptr && std::string_view(fabric) == "ucx";
    CHECK_THAT(is_mapped("ibring_ucx.so"), ==, on_ucx);
    MPI_Finalize();

    CHECK(!is_mapped("mca_btl_ibring.so"));
    CHECK(!is_mapped("mca_mpool_ibring.so"));
    // A thread that has been joined can stay listed for an instant, but none that is left running goes.
    for (int wait = 0; wait < 100 && threads() != threads_before; ++wait) {
        sleep_ms(10);
    }
    CHECK_THAT(threads(), ==, threads_before);
    // A memory hook that was left behind would now call into nothing.
    CHECK(munmap(mmap(nullptr, mib, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), mib) == 0);
}

class RingSends {
public:
    RingSends() {
        int provided = 0;
        int index = 0;
        int count = 0;
        CHECK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided) == MPI_SUCCESS);
        CHECK(MPI_T_pvar_get_index("btl_ibring_ring_sends", MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS);
        CHECK(MPI_T_pvar_session_create(&session_) == MPI_SUCCESS);
        CHECK(MPI_T_pvar_handle_alloc(session_, index, nullptr, &handle_, &count) == MPI_SUCCESS);
    }
    ~RingSends() {
        MPI_T_pvar_handle_free(session_, &handle_);
        MPI_T_pvar_session_free(&session_);
        MPI_T_finalize();
    }

    [[nodiscard]] unsigned long long read() const {
        unsigned long long value = 0;
        CHECK(MPI_T_pvar_read(session_, handle_, &value) == MPI_SUCCESS);
        return value;
    }

private:
    MPI_T_pvar_session session_{};
    MPI_T_pvar_handle handle_{};
};

/// It must end first: Open MPI 4.1 crashes in an MPI_T_finalize that closes its BTLs, whichever they are.
void tool_precedes_mpi() {
    {
        const RingSends sends;
        CHECK_THAT(sends.read(), ==, 0);
        MPI_Init(nullptr, nullptr);
        communicate();
        CHECK_THAT(sends.read(), >, 0);
    }
    MPI_Finalize();
}

/// The variable of the unloaded plugin must not be the one that is read.
void tool_follows_mpi() {
    MPI_Init(nullptr, nullptr);
    communicate();
    MPI_Finalize();
    CHECK_THAT(RingSends().read(), ==, 0);
}

} // namespace

int main(int argc, char** argv) {
    const std::string_view mode = argc == 2 ? argv[1] : "";
    if (mode == "--unloads") {
        unloads();
    } else if (mode == "--tool-precedes-mpi") {
        tool_precedes_mpi();
    } else if (mode == "--tool-follows-mpi") {
        tool_follows_mpi();
    } else {
        fail("unknown mode");
    }
}
