#include "subnet/subnet.hpp"

#include "subnet/description.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace model {

Subnet& Subnet::map(const std::string& folder) {
    const std::string path = folder + "/subnet";
    const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void* memory = MAP_FAILED;
    if (file >= 0 && ftruncate(file, sizeof(Subnet)) == 0) {
        memory = mmap(nullptr, sizeof(Subnet), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    const int error = errno;
    close(file);
    if (memory == MAP_FAILED) {
        throw std::system_error(error, std::generic_category(), "cannot map " + path);
    }
    madvise(memory, sizeof(Subnet), MADV_DONTDUMP);
    return *static_cast<Subnet*>(memory);
}

void Subnet::change(const std::string& statement) {
    describe(ports, statement);
    for (Process& process : std::span(processes).first(std::min<std::size_t>(process_count, max_processes))) {
        process.doorbell.ring();
    }
}

void die(const std::string& reason) {
    std::fprintf(stderr, "modelled adapter: %s\n", reason.c_str());
    std::abort();
}

} // namespace model
