// Each target feeds one input to a parser. It returns, or aborts on a finding.
#pragma once

#include "ibring/fabric.hpp"

namespace ibring::fuzz {

// parsers.cpp
void verbs_address(Bytes input);
void handshake(Bytes input);
void ucx_wire(Bytes input);
void parameters(Bytes input);
void device_file(Bytes input);

// live.cpp
void card(Bytes input);
void handle(Bytes bytes);
void records(Bytes bytes);

} // namespace ibring::fuzz
