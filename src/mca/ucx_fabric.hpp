#pragma once

#include "ibring/any_fabric.hpp"
#include "ibring/error.hpp"
#include "ibring/settings.hpp"

/// The one symbol of ibring_ucx.so. The caller owns the result. Throws Error.
extern "C" [[gnu::visibility("default")]] ibring::AnyFabric*
ibring_make_ucx_fabric(const ibring::Settings& settings, const ibring::Log& log, ibring::PeerId self);
