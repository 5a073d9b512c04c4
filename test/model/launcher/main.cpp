// Runs a command on modelled adapters. scripts/model is the way in, and documents the options.
#include "launcher/host_files.hpp"
#include "subnet/subnet.hpp"

#include <getopt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <system_error>
#include <vector>

using namespace model;
namespace fs = std::filesystem;

namespace {

struct Options {
    std::vector<std::string> ports;
    std::vector<std::string> changes;
    char** command = nullptr;
};

Options parse(int argc, char** argv) {
    const std::array<option, 4> known{{{"port", required_argument, nullptr, 'p'},
                                       {"change", required_argument, nullptr, 'c'},
                                       {"memlock", required_argument, nullptr, 'm'}}};
    Options options;
    for (int letter = 0; (letter = getopt_long(argc, argv, "+", known.data(), nullptr)) != -1;) {
        if (letter == 'p') {
            options.ports.emplace_back(optarg);
        } else if (letter == 'c') {
            options.changes.emplace_back(optarg);
        } else if (letter == 'm' && *optarg != '\0' && optarg[std::strspn(optarg, "0123456789")] == '\0') {
            setenv(memlock_variable, optarg, 1);
        } else {
            throw std::invalid_argument("see scripts/model --help");
        }
    }
    options.command = argv + optind;
    if ((optind == argc) == options.changes.empty()) {
        throw std::invalid_argument("give a command, or --change; see scripts/model --help");
    }
    return options;
}

class TemporaryFolder {
public:
    TemporaryFolder() {
        if (mkdtemp(path_.data()) == nullptr) {
            throw std::system_error(errno, std::generic_category(), "cannot make " + path_);
        }
    }
    TemporaryFolder(const TemporaryFolder&) = delete;
    TemporaryFolder& operator=(const TemporaryFolder&) = delete;
    ~TemporaryFolder() {
        std::error_code ignored;
        fs::remove_all(path_, ignored);
    }
    [[nodiscard]] const std::string& path() const { return path_; }

private:
    std::string path_ = "/dev/shm/ibring-model.XXXXXX";
};

void set_environment(const std::string& folder, const Ports& ports) {
    // The loader splits LD_PRELOAD at spaces, and mpirun its agent, so both get a path that has none.
    const fs::path programs = fs::read_symlink("/proc/self/exe").parent_path();
    const std::string library = folder + "/libibring-model.so";
    const std::string agent = folder + "/remote-shell";
    fs::create_symlink(programs / "libibring-model.so", library);
    fs::create_symlink(programs / "ibring-model-shell", agent);

    const char* preloaded = std::getenv("LD_PRELOAD");
    setenv("LD_PRELOAD", (preloaded != nullptr ? library + ":" + preloaded : library).c_str(), 1);
    setenv(folder_variable, folder.c_str(), 1);
    // Each runtime complains about the other's parameters.
    setenv(USES_PRRTE ? "PRTE_MCA_plm_ssh_agent" : "OMPI_MCA_plm_rsh_agent", agent.c_str(), 1);
    setenv(USES_PRRTE ? "PRTE_MCA_prte_if_include" : "OMPI_MCA_oob_tcp_if_include", "lo", 1);
    if (has_far_device(ports)) {
        // Two packages, with all the real CPUs in the first.
        const std::string machine =
            "pack:2 [numa] core:" + std::to_string(sysconf(_SC_NPROCESSORS_CONF)) + " pu:1";
        setenv("HWLOC_SYNTHETIC", machine.c_str(), 1);
        setenv("HWLOC_THISSYSTEM", "1", 1);
    }
}

volatile pid_t child = 0;

/// Waits for the command, so that the folder can be removed after it.
int run(char** command) {
    child = fork();
    if (child == 0) {
        execvp(command[0], command);
        std::perror(command[0]);
        _exit(127);
    }
    if (child < 0) {
        throw std::system_error(errno, std::generic_category(), "cannot start a process");
    }
    std::signal(SIGINT, SIG_IGN); // The terminal sends it to the command too.
    for (const int number : {SIGTERM, SIGHUP}) {
        std::signal(number, [](int received) { kill(child, received); });
    }
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void change(const std::vector<std::string>& statements) {
    const char* folder = std::getenv(folder_variable);
    if (folder == nullptr) {
        throw std::invalid_argument("--change works inside a command that scripts/model runs");
    }
    Subnet& subnet = Subnet::map(folder);
    for (const std::string& statement : statements) {
        subnet.change(statement);
    }
}

} // namespace

int main(int argc, char** argv) try {
    const Options options = parse(argc, argv);
    if (!options.changes.empty()) {
        change(options.changes);
        return 0;
    }
    const TemporaryFolder folder;
    Subnet& subnet = Subnet::map(folder.path());
    subnet.ports.fill({});
    subnet.change("model0");
    for (const std::string& statement : options.ports) {
        subnet.change(statement);
    }
    write_host_files(folder.path(), subnet.ports);
    set_environment(folder.path(), subnet.ports);
    return run(options.command);
} catch (const std::exception& error) {
    std::fprintf(stderr, "model: %s\n", error.what());
    return 2;
}
