// Lets a test that runs on the model change its ports. Nothing needs to be linked.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace model {

inline bool is_present() {
    return dlsym(RTLD_DEFAULT, "ibring_model_change") != nullptr;
}

/// Applies a statement such as "node1/model0 down" for every process. See docs/model.md.
inline void change(const std::string& statement) {
    if (!is_present()) {
        throw std::logic_error("this test runs only under scripts/model");
    }
    reinterpret_cast<void (*)(const char*)>(dlsym(RTLD_DEFAULT, "ibring_model_change"))(statement.c_str());
}

} // namespace model
