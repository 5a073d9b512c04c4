#include "tools/check/reports.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace ibring::check {
namespace {

constexpr double margin = 24;
constexpr double line = 18;
constexpr double letter = 7.3; ///< The width of one, in a monospaced font of 12 pixels.
constexpr std::size_t letters_in_a_line = 110;
constexpr std::string_view ink = "#1f2933";
constexpr std::string_view alarm = "#b3261e";
constexpr std::string_view failed = "#30091a";

std::string escaped(std::string_view text) {
    std::string safe;
    for (const char character : text) {
        const bool is_markup = std::string_view("<>&\"'").find(character) != std::string_view::npos;
        safe += is_markup ? fmt::format("&#{};", static_cast<int>(character)) : std::string(1, character);
    }
    return safe;
}

/// Pale for a path as fast as usual, and darker the slower it is, so that it reads without colour too.
std::string shade(double share_of_usual) {
    constexpr std::array<std::array<double, 3>, 3> stops{{{179, 38, 30}, {246, 178, 94}, {224, 240, 238}}};
    const double place = std::clamp((share_of_usual - 0.2) / 0.4, 0.0, 2.0);
    const std::size_t low = place < 1 ? 0 : 1;
    std::string colour = "#";
    for (std::size_t channel = 0; channel < 3; ++channel) {
        colour += fmt::format("{:02x}", std::lround(std::lerp(stops[low][channel], stops[low + 1][channel],
                                                              place - static_cast<double>(low))));
    }
    return colour;
}

/// Draws from the top down, and grows to fit.
class Picture {
public:
    Picture(const Results& results, const Verdict& verdict)
        : hosts_(results.hosts), yardstick_(verdict.yardstick),
          cell_(std::clamp(std::floor(800 / static_cast<double>(hosts_.size())), 3.0, 48.0)) {
        for (const Host& host : hosts_) {
            label_width_ = std::max(label_width_, letter * static_cast<double>(host.name.size()) + 8);
        }
    }

    void paragraph(std::string_view words, std::string_view colour, std::string_view style = "") {
        while (!words.empty()) {
            const std::size_t blank = words.rfind(' ', letters_in_a_line);
            const std::size_t length = words.size() <= letters_in_a_line ? words.size()
                                       : blank == std::string_view::npos ? letters_in_a_line
                                                                         : blank + 1;
            bottom_ += line;
            text(margin, bottom_, words.substr(0, length), colour, style);
            words.remove_prefix(length);
        }
    }

    void legend() {
        bottom_ += line;
        double x = margin;
        const auto swatch = [&](std::string_view colour, std::string_view meaning) {
            body_ +=
                fmt::format(R"(<rect x="{}" y="{}" width="14" height="14" fill="{}"/>)", x, bottom_, colour);
            text(x + 20, bottom_ + 11, meaning, ink);
            x += 40 + letter * static_cast<double>(meaning.size());
        };
        swatch(shade(1), "the rail's usual speed");
        for (const int percent : {80, 60, 40, 20}) {
            swatch(shade(percent / 100.0), fmt::format("{}%", percent));
        }
        swatch(failed, "failed");
        bottom_ += line;
    }

    void rail(const std::string& name, const std::vector<const Measurement*>& paths) {
        const auto usual = yardstick_.rails().find(name);
        const double gbits = usual != yardstick_.rails().end() ? usual->second.gbits : 0;
        bottom_ += line;
        paragraph(name.empty() ? "Hosts with no ports in common" : "Rail " + name, ink,
                  R"(font-weight="bold")");
        paragraph(
            fmt::format("Gb/s from the host of the row to the host of the column. Usual: {:.3g}.", gbits),
            ink);
        const double left = margin + label_width_;
        const double top = bottom_ + label_width_ + 8;
        const auto stride = static_cast<std::size_t>(std::ceil(13 / cell_));
        for (std::size_t index = 0; index < hosts_.size(); index += stride) {
            const double middle = cell_ * (static_cast<double>(index) + 0.5) + 4;
            text(left - 6, top + middle, hosts_[index].name, ink, R"(text-anchor="end")");
            text(0, 0, hosts_[index].name, ink,
                 fmt::format(R"svg(transform="translate({} {}) rotate(-90)")svg", left + middle, top - 6));
        }
        for (const Measurement* path : paths) {
            cell(left + cell_ * static_cast<double>(path->reader),
                 top + cell_ * static_cast<double>(path->source), *path, gbits);
        }
        const double side = cell_ * static_cast<double>(hosts_.size());
        bottom_ = top + side;
        right_ = std::max(right_, left + side);
    }

    [[nodiscard]] std::string document() const {
        return fmt::format(
            R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}")"
            R"( font-family="monospace" font-size="12">{3}<rect width="100%" height="100%" fill="#fff"/>)"
            "{3}{2}</svg>{3}",
            std::ceil(right_ + margin), std::ceil(bottom_ + margin), body_, '\n');
    }

private:
    void text(double x, double y, std::string_view words, std::string_view colour,
              std::string_view style = "") {
        body_ += fmt::format(R"(<text x="{}" y="{}" fill="{}" {}>{}</text>{})", x, y, colour, style,
                             escaped(words), '\n');
    }

    void cell(double x, double y, const Measurement& path, double usual) {
        const std::string complaint = yardstick_.complaint(path);
        const double share = usual > 0 ? path.gbits / usual : 0;
        const double gap = cell_ > 8 ? 2 : 0;
        const std::string tip = fmt::format("{} to {}: {:.3g} Gb/s, {:.2f} us. {}", hosts_[path.source].name,
                                            hosts_[path.reader].name, path.gbits, path.latency_us, complaint);
        body_ += fmt::format(
            R"(<rect x="{}" y="{}" width="{}" height="{}" fill="{}"{}><title>{}</title></rect>{})", x, y,
            cell_ - gap, cell_ - gap, path.fault.empty() ? shade(share) : std::string(failed),
            complaint.empty() ? "" : fmt::format(R"( stroke="{}")", failed), escaped(tip), '\n');
        if (cell_ >= 36) {
            text(x + (cell_ - gap) / 2, y + cell_ / 2 + 3,
                 path.fault.empty() ? fmt::format("{:.3g}", path.gbits) : "fail",
                 path.fault.empty() && share > 0.4 ? ink : "#fff",
                 R"(text-anchor="middle" pointer-events="none")");
        }
    }

    const std::vector<Host>& hosts_;
    const Yardstick& yardstick_;
    double cell_;
    double label_width_ = 0;
    double right_ = margin + letter * letters_in_a_line;
    double bottom_ = margin - line / 2;
    std::string body_;
};

} // namespace

std::string as_svg(const Results& results, const Verdict& verdict) {
    Picture picture(results, verdict);
    picture.paragraph("ibring-check " + summary(results, verdict), verdict.faults() == 0 ? ink : alarm,
                      R"(font-weight="bold" font-size="15")");
    for (const Finding& finding : verdict.findings) {
        picture.paragraph(fmt::format("{}: {}.", finding.subject, finding.what),
                          finding.is_fault ? alarm : ink);
    }
    picture.legend();
    std::map<std::string, std::vector<const Measurement*>> by_rail;
    for (const Measurement& path : results.measurements) {
        by_rail[path.rail()].push_back(&path);
    }
    for (const auto& [name, paths] : by_rail) {
        picture.rail(name, paths);
    }
    return picture.document();
}

} // namespace ibring::check
