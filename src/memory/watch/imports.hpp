// Redirects the calls that loaded objects make to a function of another object.
#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace ibring {

struct Redirection {
    std::string_view name;
    void* from = nullptr; ///< From `imported_function`. Null leaves the name alone.
    void* to = nullptr;
};

struct Redirected {
    bool changed_any = false;
    bool unfinished = false; ///< Another thread is still loading an object, or a slot could not be written.
};

/// The function that a call by this name reaches, or null if there is none.
[[nodiscard]] void* imported_function(const char* name);

/// Rewrites the import slots of every loaded object, or of just the one that holds the address `within`. A
/// slot that somebody else has redirected is left alone.
Redirected redirect_imports(std::span<const Redirection> redirections,
                            std::optional<const void*> within = std::nullopt);

} // namespace ibring
