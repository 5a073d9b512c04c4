// Open MPI's loader takes a plugin built for any series and any configure options, although its structures
// differ between them.
#pragma once

#include "mca/opal.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <optional>
#include <string>

extern "C" {
#include <opal/datatype/opal_convertor.h>

extern const char opal_version_string[];
}

namespace ibring::mca {

/// Whether the running Open MPI gives a class the size that this plugin was compiled with.
template <typename T>
bool has_layout_of(const opal_class_t& running) {
    return running.cls_sizeof == sizeof(T);
}

/// How the running Open MPI differs from the one that this plugin was built for, if it does.
/// Must be asked before any other call into Open MPI.
inline std::optional<std::string> host_mismatch() {
    const auto mismatch = [](std::string_view built_for, std::string_view running) {
        return fmt::format("this plugin was built for Open MPI {}.{}{}, and cannot be used by Open MPI {}{}",
                           OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, built_for,
                           static_cast<const char*>(opal_version_string), running);
    };
    // A builder may have replaced the version with other text (--with-ident-string). Then the sizes decide.
    int major = 0;
    int minor = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the count of fields is checked
    if (std::sscanf(opal_version_string, "%d.%d.", &major, &minor) == 2 &&
        (major != OPAL_MAJOR_VERSION || minor != OPAL_MINOR_VERSION)) {
        return mismatch("", "");
    }
    if (!has_layout_of<opal_object_t>(opal_object_t_class)) {
        return OPAL_ENABLE_DEBUG ? mismatch(" with --enable-debug", " without it")
                                 : mismatch(" without --enable-debug", " with it");
    }
    const bool same_convertor = has_layout_of<opal_convertor_t>(opal_convertor_t_class);
#if OPAL_MAJOR_VERSION == 4
    if (!same_convertor) { // Only here does CUDA support add fields, and change inline functions.
        return OPAL_CUDA_SUPPORT ? mismatch(" with CUDA support", " without it")
                                 : mismatch(" without CUDA support", " with it");
    }
#endif
    if (!same_convertor || !has_layout_of<opal_proc_t>(opal_proc_t_class) ||
        !has_layout_of<mca_btl_base_descriptor_t>(mca_btl_base_descriptor_t_class)) {
        return mismatch("", ", whose structures have other sizes");
    }
    return std::nullopt;
}

inline bool built_for_this_open_mpi() {
    return !host_mismatch();
}

} // namespace ibring::mca
