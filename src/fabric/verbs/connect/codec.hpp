// Little-endian fields for addresses and handshakes. One function describes a layout for both directions.
#pragma once

#include "ibring/fabric.hpp"

#include <algorithm>
#include <type_traits>

namespace ibring::verbs {

class Encoder {
public:
    template <typename... Fields>
    void operator()(const Fields&... fields) {
        (put(fields), ...);
    }

    std::vector<std::byte> bytes;

private:
    template <typename T>
    void put(const T& field) {
        if constexpr (std::is_scalar_v<T>) {
            for (std::size_t i = 0; i < sizeof(T); ++i) {
                bytes.push_back(static_cast<std::byte>(static_cast<std::uint64_t>(field) >> (8 * i)));
            }
        } else {
            for (const auto& element : field) {
                put(element);
            }
        }
    }
};

/// Reading past the end yields zeros, and is remembered.
class Decoder {
public:
    explicit Decoder(Bytes bytes) : rest_(bytes) {}

    template <typename... Fields>
    void operator()(Fields&&... fields) {
        (get(fields), ...);
    }

    [[nodiscard]] bool overran() const { return overran_; }
    [[nodiscard]] Bytes rest() const { return rest_; }

private:
    template <typename T>
    void get(T& field) {
        if constexpr (std::is_scalar_v<T>) {
            overran_ = overran_ || rest_.size() < sizeof(T);
            std::uint64_t value = 0;
            const std::size_t count = std::min(sizeof(T), rest_.size());
            for (std::size_t i = 0; i < count; ++i) {
                value |= static_cast<std::uint64_t>(rest_[i]) << (8 * i);
            }
            rest_ = rest_.subspan(count);
            field = static_cast<T>(value);
        } else {
            for (auto& element : field) {
                get(element);
            }
        }
    }

    Bytes rest_;
    bool overran_ = false;
};

} // namespace ibring::verbs
