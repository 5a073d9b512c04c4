// The parts of Open MPI that all of the plugin uses.
#pragma once

#include "ibring/fabric.hpp"
#include "mca/opal_prelude.hpp"

extern "C" {
#include <opal/mca/btl/btl.h>
#include <opal/util/proc.h>
}

namespace ibring::mca {

using Btl = mca_btl_base_module_t;
using Endpoint = mca_btl_base_endpoint_t;
using OpalHandle = mca_btl_base_registration_handle_t;

constexpr PeerId peer_id(opal_process_name_t name) {
    return PeerId{name.jobid} << 32U | name.vpid;
}

constexpr opal_process_name_t process_name(PeerId peer) {
    return {.jobid = static_cast<opal_jobid_t>(peer >> 32U), .vpid = static_cast<opal_vpid_t>(peer)};
}

} // namespace ibring::mca
