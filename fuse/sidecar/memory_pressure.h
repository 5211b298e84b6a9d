#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/time/time.h"

namespace warmset::sidecar {

// The status with which a server exits to ask for a successor with the other memory budget.
inline constexpr int kChangeBudgetExitCode = 75;  // EX_TEMPFAIL

// Decides when the server should run within its container's memory request.
//
// On a node that is short of memory, kubelet first evicts the pods that exceed their requests, and
// the rest by rising priority. So a sidecar that is within its request outlasts the jobs that read
// from it. The request is modest, and the server takes more only while the node has memory to
// spare.
class MemoryPressure {
 public:
  struct Sample {
    // Takes the text of /proc/meminfo and of /proc/self/status.
    static Sample Parse(std::string_view meminfo, std::string_view status);

    std::uint64_t available_bytes = 0;  // On the node, as kubelet counts it.
    std::uint64_t own_bytes = 0;
  };

  // `limited`: this server runs within the request already.
  MemoryPressure(std::uint64_t request_bytes, bool limited)
      : request_bytes_(request_bytes), limited_(limited) {}

  // Call it about once a second.
  bool ShouldChangeBudget(const Sample& sample, absl::Time now);

 private:
  const std::uint64_t request_bytes_;
  const bool limited_;
  std::optional<absl::Time> plenty_since_;
};

}  // namespace warmset::sidecar
