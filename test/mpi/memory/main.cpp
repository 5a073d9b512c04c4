#include "process_status.hpp"

#include <filesystem>

int main(int argc, char** argv) {
    const int status = mpitest::run(argc, argv);
    CHECK_THAT(mpitest::status_bytes("VmPin"), ==, 0);
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;
        std::ifstream(thread.path() / "comm") >> name;
        CHECK(name != "ibring-watch");
    }
    return status;
}
