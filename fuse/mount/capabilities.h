#pragma once

#include <linux/fuse.h>

#include <cstdint>
#include <string_view>

namespace warmset::fuse {

// Features that are newer than Debian 12's headers, as bits of `flags2` in an INIT.
enum Capability : std::uint32_t {
  kMapsDirectFiles = 1U << (36 - 32),  // FUSE_DIRECT_IO_ALLOW_MMAP, from Linux 6.6.
  kResends = 1U << (39 - 32),          // FUSE_HAS_RESEND, from Linux 6.9.
  // FUSE_ALLOW_IDMAP, from Linux 6.12. A pod with `hostUsers: false` can use no mount without it.
  kMapsIds = 1U << (40 - 32),
};

inline bool Offers(std::string_view init_request, Capability capability) {
  if (init_request.size() < sizeof(fuse_in_header)) return false;
  fuse_init_in init{};  // Older kernels send only a part of it.
  init_request.copy(reinterpret_cast<char*>(&init), sizeof init, sizeof(fuse_in_header));
  return (init.flags & FUSE_INIT_EXT) != 0 && (init.flags2 & capability) != 0;
}

}  // namespace warmset::fuse
