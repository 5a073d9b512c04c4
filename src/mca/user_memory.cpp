#include "mca/user_memory.hpp"

#include "mca/module.hpp"

namespace ibring::mca {
namespace {

void* allocate(mca_mpool_base_module_t* pool, std::size_t size, std::size_t alignment,
               std::uint32_t /*flags*/) noexcept {
    Module& module = static_cast<UserMemory*>(pool)->module;
    return module.guarded([&]() -> void* {
        try {
            const auto lock = module.lock();
            return module.memory().user_heap().allocate(size, alignment);
        } catch (const Error& error) {
            module.job.reporter.error(error);
            return nullptr;
        }
    });
}

void release(mca_mpool_base_module_t* pool, void* base) noexcept {
    Module& module = static_cast<UserMemory*>(pool)->module;
    module.guarded([&] {
        const auto lock = module.lock();
        module.memory().user_heap().free(base);
    });
}

} // namespace

UserMemory::UserMemory(Module& owner) : mca_mpool_base_module_t{}, module(owner) {
    mpool_alloc = allocate;
    mpool_free = release;
}

} // namespace ibring::mca
