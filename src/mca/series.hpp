// What Open MPI 4.1 and 5.0 do differently. The folders ompi4/ and ompi5/ each implement this, and each has
// a btl_interface.hpp for the differences on a small message's path.
#pragma once

#include "mca/opal.hpp"

#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace ibring::mca::series {

/// Offers `value` to every process. A process has one value. False if the runtime refuses.
bool put_value(const std::string& value);
std::optional<std::string> get_value(PeerId peer);

/// The ranks in this job, or 0 if the runtime does not say.
std::size_t job_size();

/// Asks the runtime to end every process of the job.
void abort_job();

/// Whether the job goes on when a process dies (ULFM).
bool survives_failures();

/// While the result lives, `died` is called, on any thread, for each death that the runtime announces.
std::shared_ptr<void> watch_deaths(std::function<void(PeerId)> died);

} // namespace ibring::mca::series
