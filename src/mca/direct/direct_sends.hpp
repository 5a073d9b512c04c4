// Short sends that go from MPI_Send or MPI_Isend straight to the transport.
//
// ob1 spends more on a short message than ibring does, on a convertor and a request that bytes which leave at
// once do not need. So ibring writes ob1's header itself, numbered from ob1's own counter, and ob1 still
// matches the message at the other end. Any send that is not plain, or cannot leave at once, is left to ob1.
#pragma once

namespace ibring::mca {

class Module;

/// They begin when ob1 has sent one such message itself, which shows the form of its header.
void allow_direct_sends(Module& module);
void end_direct_sends();

} // namespace ibring::mca
