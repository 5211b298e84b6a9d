#include "fuse/sidecar/memory_pressure.h"

#include "base/config/units.h"
#include "base/text.h"

namespace warmset::sidecar {
namespace {

// Kubelet's threshold is 100 MiB by default, and 750 MiB on some platforms.
constexpr std::uint64_t kShortBytes = 1536 * kMiB;
// Enough for the largest automatic budget, with kShortBytes to spare.
constexpr std::uint64_t kPlentyBytes = 4 * kGiB;
constexpr absl::Duration kPlentyFor = absl::Minutes(5);

// Reads a line such as "MemFree:  1234 kB".
std::uint64_t ProcField(std::string_view text, std::string_view name) {
  for (const std::string_view line : Split(text, "\n")) {
    const std::vector<std::string_view> words = SplitList(line, " \t");
    if (words.size() == 3 && words[0] == name) return ParseBytes(words[1]).value_or(0) * kKiB;
  }
  return 0;
}

}  // namespace

MemoryPressure::Sample MemoryPressure::Sample::Parse(std::string_view meminfo,
                                                     std::string_view status) {
  return {.available_bytes = ProcField(meminfo, "MemFree:") + ProcField(meminfo, "Inactive(file):"),
          .own_bytes = ProcField(status, "RssAnon:")};
}

bool MemoryPressure::ShouldChangeBudget(const Sample& sample, absl::Time now) {
  if (!limited_)
    return sample.available_bytes < kShortBytes && sample.own_bytes > request_bytes_ / 4 * 3;
  if (sample.available_bytes < kPlentyBytes) {
    plenty_since_.reset();
    return false;
  }
  if (!plenty_since_) plenty_since_ = now;
  return now - *plenty_since_ >= kPlentyFor;
}

}  // namespace warmset::sidecar
