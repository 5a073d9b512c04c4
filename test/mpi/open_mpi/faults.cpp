// What Open MPI 5's fault tolerance asks of a BTL, besides messages.
#include "mca/opal.hpp"
#include "support/harness.hpp"
#include "support/window.hpp"

#include <csignal>

extern "C" {
#include <opal/mca/btl/base/base.h>
}

using namespace mpitest;

// The agreement asks for a descriptor as long as its list of the dead, and never checks for null.
SCENARIO(agreement_gets_a_descriptor) {
    int modules = 0;
    mca_btl_base_selected_module_t* entry = nullptr;
    OPAL_LIST_FOREACH(entry, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t) {
        if (std::string_view(entry->btl_component->btl_version.mca_component_name) == "ibring") {
            mca_btl_base_module_t* btl = entry->btl_module;
            mca_btl_base_descriptor_t* descriptor = btl->btl_alloc(
                btl, nullptr, MCA_BTL_NO_ORDER, 3 * btl->btl_max_send_size, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
            CHECK(descriptor != nullptr);
            CHECK_THAT(descriptor->des_segments->seg_len, ==, btl->btl_max_send_size);
            btl->btl_free(btl, descriptor);
            ++modules;
        }
    }
    CHECK_THAT(modules, ==, 1);
    all_to_all(kib, 0); // The descriptor serves again.
}

// osc/rdma ignores a put's status, so the job must end, and not go on as if the bytes had arrived.
SCENARIO(put_to_the_dead) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    const Window window(Kind::created, mib);
    const Buffer local(mib);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    window.put(local.bytes(), 0);
    MPI_Win_flush(partner(), window);
    MPI_Barrier(MPI_COMM_WORLD);
    if (!leads()) {
        progress_for_ms(200);
        std::raise(SIGKILL);
    }
    CHECK(MPI_Ssend(nullptr, 0, MPI_BYTE, partner(), 0, MPI_COMM_WORLD) != MPI_SUCCESS);
    window.put(local.bytes(), 0);
    MPI_Win_flush(partner(), window);
    fail("a put to a dead rank seemed to succeed");
}
