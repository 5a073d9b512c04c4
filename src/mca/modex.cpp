// The value is the kind's letter, the host's name, a zero byte and the body. Versions of ibring that cannot
// talk to each other must still agree on this, to be able to say so.
#include "mca/modex.hpp"

#include "ibring/error.hpp"
#include "mca/series.hpp"

namespace ibring::mca {

void publish(const Announcement& announcement) {
    const bool accepted = series::put_value(static_cast<char>(announcement.kind) + announcement.host + '\0' +
                                            announcement.body);
    if (!accepted && announcement.kind == Announcement::Kind::card) { // The other kinds are a courtesy.
        throw Error("", "the runtime (PMIx) did not accept this rank's address",
                    "start the job with the mpirun that belongs to this Open MPI");
    }
}

std::optional<Announcement> announcement_of(PeerId peer) {
    const std::string value = series::get_value(peer).value_or("");
    const std::size_t host_end = value.find('\0', 1);
    if (host_end == std::string::npos) {
        return std::nullopt;
    }
    return Announcement{static_cast<Announcement::Kind>(value[0]), value.substr(1, host_end - 1),
                        value.substr(host_end + 1)};
}

} // namespace ibring::mca
