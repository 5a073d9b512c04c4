#pragma once

#include "tools/check/results.hpp"

namespace ibring::check {

enum Status { passed = 0, faults_found = 1, bad_input = 2 };

struct Options {
    Criteria criteria;
    double seconds = 0.02; ///< For each measurement of a path.
    unsigned timeout = 300;
    bool quiet = false;
    std::string json_file;
    std::string svg_file;
    std::string tune_file;
    std::optional<Status> exit; ///< Set if the command line leaves nothing to do.
};

/// Only a rank that `speaks` prints help or a complaint.
Options parse_options(int argc, char** argv, bool speaks);

} // namespace ibring::check
