#include "tools/bench/payload.hpp"

#include "ibring/error.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>

namespace ibring::bench {
namespace {

using Word = std::array<std::byte, 8>;

std::uint64_t word_at(std::size_t offset, std::uint64_t serial) {
    return (offset / sizeof(Word) + 1) * 0x9e3779b97f4a7c15 + serial * 0xd1342543de82ef95;
}

void write_words(std::span<std::byte> message, std::uint64_t serial, std::uint64_t flip) {
    std::size_t offset = 0;
    for (; offset + sizeof(Word) <= message.size(); offset += sizeof(Word)) {
        const std::uint64_t word = word_at(offset, serial) ^ flip;
        std::memcpy(message.data() + offset, &word, sizeof word);
    }
    const auto last = std::bit_cast<Word>(word_at(offset, serial) ^ flip);
    std::copy_n(last.begin(), message.size() - offset, message.data() + offset);
}

} // namespace

Mapping::Mapping(std::size_t length, bool shared) : length_(std::max<std::size_t>(length, 1)) {
    void* base = mmap(nullptr, length_, PROT_READ | PROT_WRITE,
                      (shared ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (base == MAP_FAILED) {
        throw Error("", fmt::format("cannot map {} bytes of buffers: {}", length_, std::strerror(errno)),
                    "choose smaller sizes or a smaller --window");
    }
    data_ = static_cast<std::byte*>(base);
}

Mapping::~Mapping() {
    munmap(data_, length_);
}

void fill(std::span<std::byte> message, std::uint64_t serial) {
    write_words(message, serial, 0);
}

void spoil(std::span<std::byte> message, std::uint64_t serial) {
    write_words(message, serial, ~std::uint64_t{0});
}

std::optional<std::size_t> first_wrong_byte(std::span<const std::byte> message, std::uint64_t serial) {
    std::size_t offset = 0;
    for (; offset + sizeof(Word) <= message.size(); offset += sizeof(Word)) {
        std::uint64_t word = 0;
        std::memcpy(&word, message.data() + offset, sizeof word);
        if (word != word_at(offset, serial)) {
            break;
        }
    }
    const auto expected = std::bit_cast<Word>(word_at(offset, serial));
    for (std::size_t i = 0; i < sizeof(Word) && offset + i < message.size(); ++i) {
        if (message[offset + i] != expected[i]) {
            return offset + i;
        }
    }
    return std::nullopt;
}

} // namespace ibring::bench
