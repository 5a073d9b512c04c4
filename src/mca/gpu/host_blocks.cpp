#include "mca/gpu/host_blocks.hpp"

#include "mca/gpu/accelerator.hpp"
#include "mca/module.hpp"

#include <algorithm>

namespace ibring::mca {
namespace {

constexpr std::size_t most_blocks = 16;
/// The blocks stay pinned, so they leave most of a small budget to windows and to transfers in host memory.
constexpr std::size_t budget_divisor = 4;

} // namespace

HostBlocks::HostBlocks(Module& module)
    : module_(module), most_(std::min(most_blocks, module.memory().limit() / budget_divisor / block_size)) {}

HostBlocks::~HostBlocks() {
    for (std::byte* block : known_to_gpu_) {
        opal_accelerator.host_unregister(MCA_ACCELERATOR_NO_DEVICE_ID, block);
    }
}

HostBlock HostBlocks::take_pinned() {
    if (idle_.empty() && pinned_ < most_) {
        grow();
    }
    if (idle_.empty()) {
        return {};
    }
    std::byte* block = idle_.back();
    idle_.pop_back();
    return {block};
}

HostBlock HostBlocks::make_unpinned(std::size_t length) {
    auto bytes = std::make_unique_for_overwrite<std::byte[]>(length);
    std::byte* data = bytes.get();
    return {data, std::move(bytes)};
}

void HostBlocks::give_back(HostBlock block) {
    if (block.data != nullptr && block.unpinned == nullptr) {
        idle_.push_back(block.data);
    }
}

void HostBlocks::grow() {
    std::byte* block = nullptr;
    try {
        const auto lock = module_.lock();
        block = static_cast<std::byte*>(module_.memory().user_heap().allocate(block_size, 1));
    } catch (const Error&) {
        return; // The budget is spent for now, and the caller can do without.
    }
    ++pinned_;
    idle_.push_back(block);
    // A GPU that refuses still copies to and from the block, only more slowly.
    if (opal_accelerator.host_register(MCA_ACCELERATOR_NO_DEVICE_ID, block, block_size) == OPAL_SUCCESS) {
        known_to_gpu_.push_back(block);
    }
}

} // namespace ibring::mca
