// A flag that ranks on one machine raise and await without MPI. A rank that awaits one is provably outside
// MPI until its peer has got somewhere, so these tests need no clock: a fault is a hang.
#pragma once

#include "support/harness.hpp"

#include <filesystem>
#include <fstream>

namespace mpitest {

class Flag {
public:
    /// Every rank of the job makes its flags in the same order. It takes no message.
    Flag() {
        static int made = 0;
        const char* job = std::getenv("PMIX_NAMESPACE");
        CHECK(job != nullptr);
        file_ = std::filesystem::temp_directory_path() / fmt::format("ibring-flag-{}-{}", job, ++made);
    }

    void raise() const { CHECK(std::ofstream(file_).good()); }

    /// For one rank, once.
    void await_outside_mpi() const {
        while (!std::filesystem::remove(file_)) {
            sleep_ms(2);
        }
    }

private:
    std::filesystem::path file_;
};

} // namespace mpitest
