#pragma once

// The integers and strings of stored records. Fixed integers are big-endian, so that keys sort as
// their numbers do. Varints hold seven bits a byte, the lowest first.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace warmset {

inline void AppendFixed32(std::string& out, std::uint32_t value) {
  for (int shift = 24; shift >= 0; shift -= 8) out.push_back(static_cast<char>(value >> shift));
}

inline void AppendFixed64(std::string& out, std::uint64_t value) {
  AppendFixed32(out, static_cast<std::uint32_t>(value >> 32));
  AppendFixed32(out, static_cast<std::uint32_t>(value));
}

inline void AppendVarint(std::string& out, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

// The length as a varint, then the bytes.
inline void AppendString(std::string& out, std::string_view text) {
  AppendVarint(out, text.size());
  out.append(text);
}

// Reads a record that may be damaged. A read past the end gives zero or nothing and clears ok(),
// so a decoder reads every field and checks once.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  std::uint32_t Fixed32() { return static_cast<std::uint32_t>(BigEndian(4)); }
  std::uint64_t Fixed64() { return BigEndian(8); }

  std::uint64_t Varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const std::uint64_t byte = BigEndian(1);
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    Fail();
    return 0;
  }

  std::string_view String() { return Bytes(Varint()); }

  std::string_view Bytes(std::size_t size) {
    if (size > rest_.size()) {
      Fail();
      return {};
    }
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }

  // Takes all that is left.
  std::string_view Rest() { return std::exchange(rest_, {}); }

  bool ok() const { return ok_; }

 private:
  std::uint64_t BigEndian(std::size_t size) {
    std::uint64_t value = 0;
    for (const char byte : Bytes(size)) value = value << 8 | static_cast<std::uint8_t>(byte);
    return value;
  }

  void Fail() {
    rest_ = {};
    ok_ = false;
  }

  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace warmset
