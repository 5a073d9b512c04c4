// The value is the kind's letter, the host's name, perhaps a newline and the ports' trouble, a zero byte and
// the body. Versions of ibring that cannot talk to each other must still agree on this, to be able to say so.
#include "mca/modex.hpp"

#include "ibring/error.hpp"
#include "mca/series.hpp"

#include <algorithm>

namespace ibring::mca {

void publish(const Announcement& announcement) {
    const std::string trouble = announcement.port_trouble.empty() ? "" : '\n' + announcement.port_trouble;
    const bool accepted = series::put_value(static_cast<char>(announcement.kind) + announcement.host +
                                            trouble + '\0' + announcement.body);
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
    std::string words = value.substr(1, host_end - 1);
    const std::size_t name_end = std::min(words.find('\n'), words.size());
    std::ranges::replace_if(words, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, '?');
    return Announcement{static_cast<Announcement::Kind>(value[0]), words.substr(0, name_end),
                        value.substr(host_end + 1), words.substr(std::min(name_end + 1, words.size()))};
}

} // namespace ibring::mca
