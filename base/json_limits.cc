#include "base/json_limits.h"

namespace warmset {
namespace {

constexpr int kMaxDepth = 256;
constexpr int kMaxValues = 1'000'000;  // Enough for the largest HDFS listing.

}  // namespace

bool IsJsonWithinLimits(std::string_view text) {
  int depth = 0;
  int values = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\\') ++at;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if ((c == '[' || c == '{') && (++depth > kMaxDepth || ++values > kMaxValues)) return false;
    if (c == ']' || c == '}') --depth;
    if (c == ',' && ++values > kMaxValues) return false;
  }
  return true;
}

}  // namespace warmset
