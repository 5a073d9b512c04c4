#include "memory/watch/imports.hpp"

#include "common/owned.hpp"
#include "memory/address_range.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

namespace ibring {
namespace {

static_assert(sizeof(void*) == sizeof(Elf64_Addr), "ibring is for 64-bit machines");

constexpr int populate_write = 23; // Linux 5.14's MADV_POPULATE_WRITE, which fails on a read-only page.

/// What the loader made of one shared object or program.
struct Object {
    std::uintptr_t bias = 0;
    AddressRange extent{UINTPTR_MAX, 0};
    AddressRange sealed; ///< Made read-only once the loader has filled in its slots.
    const char* names = nullptr;
    const Elf64_Sym* symbols = nullptr;
    std::span<const Elf64_Rela> eager;
    std::span<const Elf64_Rela> lazy;
};

void read_dynamic_section(Object& object, const Elf64_Dyn* section) {
    const auto value = [&](Elf64_Sxword tag) -> std::uintptr_t {
        const Elf64_Dyn* entry = section;
        while (entry->d_tag != DT_NULL && entry->d_tag != tag) {
            ++entry;
        }
        return entry->d_tag == tag ? entry->d_un.d_val : 0;
    };
    // The loader adds the bias to these addresses only where the section is writable.
    const auto address = [&](Elf64_Sxword tag) {
        return value(tag) < object.bias ? value(tag) + object.bias : value(tag);
    };
    object.names = reinterpret_cast<const char*>(address(DT_STRTAB));
    object.symbols = reinterpret_cast<const Elf64_Sym*>(address(DT_SYMTAB));
    object.eager = {reinterpret_cast<const Elf64_Rela*>(address(DT_RELA)),
                    value(DT_RELASZ) / sizeof(Elf64_Rela)};
    object.lazy = {reinterpret_cast<const Elf64_Rela*>(address(DT_JMPREL)),
                   value(DT_PLTRELSZ) / sizeof(Elf64_Rela)};
}

Object describe(const dl_phdr_info& info) {
    Object object{.bias = info.dlpi_addr};
    for (const Elf64_Phdr& segment : std::span(info.dlpi_phdr, info.dlpi_phnum)) {
        const AddressRange range{object.bias + segment.p_vaddr,
                                 object.bias + segment.p_vaddr + segment.p_memsz};
        if (segment.p_type == PT_LOAD) {
            object.extent = {std::min(object.extent.begin, range.begin),
                             std::max(object.extent.end, range.end)};
        } else if (segment.p_type == PT_GNU_RELRO) {
            object.sealed = {range.begin, range.end & ~(page_size() - 1)};
        } else if (segment.p_type == PT_DYNAMIC) {
            read_dynamic_section(object, reinterpret_cast<const Elf64_Dyn*>(range.begin));
        }
    }
    return object;
}

bool write_slot(const Object& object, void** slot, void* value) {
    const AddressRange bytes = AddressRange::of(static_cast<void*>(slot), sizeof *slot);
    if (!object.sealed.contains(bytes)) {
        std::atomic_ref(*slot).store(value);
        return true;
    }
    void* const page = reinterpret_cast<void*>(bytes.pages().begin);
    if (madvise(page, page_size(), populate_write) == 0) {
        // Not sealed yet. The loader may seal it at any moment, and then a plain store would crash.
        const OwnedDescriptor memory(open("/proc/self/mem", O_WRONLY | O_CLOEXEC));
        return pwrite(memory.get(), static_cast<void*>(&value), sizeof value,
                      static_cast<off_t>(bytes.begin)) == sizeof value;
    }
    if (mprotect(page, page_size(), PROT_READ | PROT_WRITE) != 0) {
        return false;
    }
    std::atomic_ref(*slot).store(value);
    mprotect(page, page_size(), PROT_READ);
    return true;
}

struct Pass {
    std::span<const Redirection> redirections;
    std::optional<const void*> within;
    Redirected outcome;

    void visit(const Object& object) {
        if (within && !object.extent.contains(AddressRange::of(*within, 1))) {
            return;
        }
        for (const bool lazy : {false, true}) {
            for (const Elf64_Rela& relocation : lazy ? object.lazy : object.eager) {
                visit(object, relocation, lazy);
            }
        }
    }

    void visit(const Object& object, const Elf64_Rela& relocation, bool lazy) {
        const Elf64_Sym& symbol = object.symbols[ELF64_R_SYM(relocation.r_info)];
        if (symbol.st_name == 0 || symbol.st_shndx != SHN_UNDEF || relocation.r_addend != 0) {
            return;
        }
        const auto found = std::ranges::find(redirections, std::string_view(object.names + symbol.st_name),
                                             &Redirection::name);
        if (found == redirections.end() || found->from == nullptr) {
            return;
        }
        auto** const slot = reinterpret_cast<void**>(object.bias + relocation.r_offset);
        const void* const target = std::atomic_ref(*slot).load();
        // Until its first call, a lazy slot points at a stub within its own object.
        const bool unbound = lazy && object.extent.contains(AddressRange::of(target, 1));
        if (target == found->to) {
            return;
        }
        if (target == found->from || unbound) {
            const bool written = write_slot(object, slot, found->to);
            (written ? outcome.changed_any : outcome.unfinished) = true;
            return;
        }
        // The slot may still hold what the file holds.
        const bool is_sealed = object.sealed.contains(AddressRange::of(static_cast<void*>(slot), 1));
        if ((lazy && reinterpret_cast<std::uintptr_t>(target) < object.extent.size()) ||
            (target == nullptr && is_sealed)) {
            outcome.unfinished = true;
        }
    }
};

} // namespace

void* imported_function(const char* name) {
    void* const function = dlsym(RTLD_DEFAULT, name);
    Dl_info place{};
    void* symbol = nullptr;
    // A program that is not position-independent may answer with its own stub, which leads through a slot.
    const bool is_stub = function != nullptr && dladdr1(function, &place, &symbol, RTLD_DL_SYMENT) != 0 &&
                         (symbol == nullptr || static_cast<const Elf64_Sym*>(symbol)->st_shndx == SHN_UNDEF);
    return is_stub ? dlsym(RTLD_NEXT, name) : function;
}

Redirected redirect_imports(std::span<const Redirection> redirections, std::optional<const void*> within) {
    Pass pass{redirections, within};
    dl_iterate_phdr(
        [](dl_phdr_info* info, std::size_t /*size*/, void* context) {
            static_cast<Pass*>(context)->visit(describe(*info));
            return 0;
        },
        &pass);
    return pass.outcome;
}

} // namespace ibring
