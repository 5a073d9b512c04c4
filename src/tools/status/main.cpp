// ibring-status: what this user's ranks on this host are doing, and whom they wait for.
#include "common/release.hpp"
#include "tools/number_option.hpp"
#include "tools/status/view.hpp"

#include <CLI/CLI.hpp>
#include <sys/ioctl.h>

#include <iostream>
#include <sstream>
#include <thread>

namespace {

using namespace ibring::status;

enum Status { calm = 0, trouble = 1, bad_input = 2, no_ranks = 3 };

/// Redraws the terminal. If the text is too long, the table gives way, since the verdict comes last.
void redraw(const std::string& text, const View& view) {
    std::vector<std::string> lines;
    std::istringstream stream(text);
    for (std::string line; std::getline(stream, line);) {
        lines.push_back(line);
    }
    winsize screen{};
    const bool known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0 && screen.ws_row != 0;
    const std::size_t tail = std::min(view.verdict.size() + view.ports.size() + 2, lines.size());
    const std::size_t spare = view.verdict.size() + 2; // For lines that wrap.
    if (known && lines.size() + spare > screen.ws_row && screen.ws_row > tail + spare) {
        const auto first_cut = lines.begin() + static_cast<long>(screen.ws_row - tail - spare - 1);
        *first_cut = "  ... (--once shows all)";
        lines.erase(first_cut + 1, lines.end() - static_cast<long>(tail));
    }
    std::cout << "\033[H";
    for (const std::string& line : lines) {
        std::cout << line << "\033[K\n";
    }
    std::cout << "\033[J" << std::flush;
}

int run(int argc, char** argv) {
    bool once = false;
    bool json = false;
    bool all_links = false;
    double seconds = 1;
    std::vector<pid_t> ancestors;
    CLI::App app(
        "Shows what your ranks on this host are doing and whom they wait for, while a job runs or hangs.\n"
        "On a terminal it refreshes until you press Ctrl-C.",
        "ibring-status");
    app.set_version_flag("--version", "ibring-status " + ibring::release_name());
    app.add_option("PID", ancestors, "Only ranks that descend from these processes, such as one mpirun")
        ->type_name("");
    app.add_flag("--once", once, "Print once, as when the output is no terminal");
    app.add_flag("--json", json, "Print once, as JSON");
    app.add_flag("--all", all_links, "List every link and every wait");
    app.add_option("--interval", seconds, "The time over which rates and waits are judged (1)")
        ->type_name("SECONDS")
        ->check(ibring::tools::between(0.1, 3600));
    app.footer("Exit status: 0 if nothing is held up; 1 if the verdict names a trouble; 2 for a bad option;\n"
               "3 if no rank was found.");
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? calm : bad_input;
    }
    once = once || json || isatty(STDOUT_FILENO) != 1;

    constexpr std::chrono::seconds patience(5);
    for (Sample before = take_sample(ancestors, patience);;) {
        if (!once || !before.ranks.empty()) {
            std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
        }
        Sample after = take_sample(ancestors, patience);
        View view = compare(before, after);
        judge(view);
        if (once) {
            std::cout << (json ? as_json(view) : as_text(view, all_links));
            return view.ranks.empty() ? no_ranks : view.has_trouble ? trouble : calm;
        }
        redraw(as_text(view, all_links), view);
        before = std::move(after);
    }
}

} // namespace

int main(int argc, char** argv) {
    try {
        return run(argc, argv);
    } catch (const std::exception& error) {
        std::cerr << "ibring-status: " << error.what() << '\n';
        return bad_input;
    }
}
