// The parts of the protocol that move bytes, each built on those before it.
#pragma once

#include "protocol/atomics.hpp"
#include "protocol/chores.hpp"
#include "protocol/completions.hpp"
#include "protocol/core.hpp"
#include "protocol/offers.hpp"
#include "protocol/rings.hpp"
#include "protocol/routes.hpp"
#include "protocol/sender.hpp"
#include "protocol/transfers.hpp"

namespace ibring {

template <Fabric F>
struct DataPaths {
    explicit DataPaths(Core<F>& core)
        : completions(core), routes(core), sender(core, completions), chores(core, sender),
          rings(core, sender), offers(core, sender), transfers(core, sender, routes),
          atomics(core, sender, routes, offers) {}

    Completions<F> completions;
    Routes<F> routes;
    Sender<F> sender;
    Chores<F> chores;
    Rings<F> rings;
    Offers<F> offers;
    Transfers<F> transfers;
    Atomics<F> atomics;
};

} // namespace ibring
