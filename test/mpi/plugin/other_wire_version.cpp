// A program whose rank 1 seems to run the next version of ibring: the card that it publishes is changed on
// its way to PMIx, because Open MPI finds this function before the library's.
#include "support/harness.hpp"
#include "support/pattern.hpp"

#include <dlfcn.h>
#include <pmix.h>

#include <cstdlib>

extern "C" [[gnu::visibility("default")]] pmix_status_t PMIx_Put(pmix_scope_t scope, const char key[],
                                                                 pmix_value_t* val) {
    // In every version, a card starts with these letters and then its version.
    constexpr std::string_view magic = "IBRg";
    const char* rank = std::getenv("PMIX_RANK");
    if (rank != nullptr && rank == std::string_view("1") && val->type == PMIX_BYTE_OBJECT) {
        const std::size_t card = std::string_view(val->data.bo.bytes, val->data.bo.size).find(magic);
        if (card != std::string_view::npos) {
            ++val->data.bo.bytes[card + magic.size()];
        }
    }
    void* const library = dlopen("libpmix.so.2", RTLD_NOW | RTLD_NOLOAD);
    return reinterpret_cast<decltype(&PMIx_Put)>(dlsym(library, "PMIx_Put"))(scope, key, val);
}

SCENARIO(first_contact) {
    mpitest::all_to_all(mpitest::kib, 1);
}
