// Open MPI 6.0 under ULFM: a send to a rank that has died can end the survivors' job.
//
// If Open MPI hears of the death before ibring does, MPI_Wait cancels the send, returns its error and frees
// it. When the BTL then reports on that message, ob1 takes it for an error on a freed request, which is
// fatal.
//
// So such a message gets no callback. ob1 never reuses its request, which costs a few hundred bytes.
#include "mca/module.hpp"
#include "mca/workarounds/ompi_objects.h"
#include "mca/workarounds/workarounds.hpp"

namespace ibring::mca {
namespace {

/// ob1 gives these three kinds of message their request as callback data.
bool is_of_cancelled_send(const Descriptor& descriptor) {
    constexpr int whole = MCA_BTL_TAG_PML + 1;
    constexpr int rendezvous = MCA_BTL_TAG_PML + 2;
    constexpr int fragment = MCA_BTL_TAG_PML + 6;
    return (descriptor.tag == whole || descriptor.tag == rendezvous || descriptor.tag == fragment) &&
           descriptor.des_cbfunc != nullptr && ibring_request_has_failed(descriptor.des_cbdata);
}

} // namespace

void hush_cancelled_sends(Module& module) {
    module.is_given_up = is_of_cancelled_send;
}

} // namespace ibring::mca
