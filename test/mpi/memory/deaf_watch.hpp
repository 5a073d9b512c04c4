// Makes userfaultfd useless from outside, so that the cache goes stale.
#pragma once

namespace mpitest {

/// From now on the kernel seems to watch whatever it is asked to, and reports nothing.
void deafen_the_watch();

} // namespace mpitest
