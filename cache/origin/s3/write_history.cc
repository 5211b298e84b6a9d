#include "cache/origin/s3/write_history.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/sha256.h"
#include "base/text.h"

namespace warmset::origin {
namespace {

// "TOKEN-BASE,TOKEN,...", newest first. BASE is a hash of the version that a conditional upload
// replaced.
constexpr char kHistory[] = "x-amz-meta-warmset-writes";

constexpr std::size_t kMaxHistoryEntries = 16;
constexpr std::size_t kHistoryEntryBytes = 26;
constexpr std::size_t kMaxMetadataBytes = 2000;  // S3 allows 2 KB, and the user's comes first.

std::vector<std::string_view> HistoryIn(const Headers& headers) {
  const auto found = headers.find(kHistory);
  return found == headers.end() ? std::vector<std::string_view>() : SplitList(found->second, ",");
}

std::string BaseSuffix(const std::string& version) {
  return "-" + ToHex(Sha256(version).substr(0, 4));
}

}  // namespace

std::string NewCommitToken() { return CommitTokenOf(NewScratchName()); }

std::string CommitTokenOf(std::string_view text) { return ToHex(Sha256(text).substr(0, 8)); }

void AddToHistory(Headers& headers, const std::string& token, const Precondition& precondition) {
  const bool replaces = precondition && *precondition != kNoFile;
  const std::string newest = token + (replaces ? BaseSuffix(*precondition) : "");
  std::vector<std::string_view> history = HistoryIn(headers);
  history.insert(history.begin(), newest);
  std::size_t used = sizeof kHistory;
  for (const auto& [name, value] : headers) {
    if (name.starts_with("x-amz-meta-") && name != kHistory) used += name.size() + value.size();
  }
  const std::size_t room =
      (kMaxMetadataBytes - std::min(used, kMaxMetadataBytes)) / kHistoryEntryBytes;
  history.resize(std::min(history.size(), std::clamp<std::size_t>(room, 1, kMaxHistoryEntries)));
  std::string text = fmt::to_string(fmt::join(history, ","));
  headers[kHistory] = std::move(text);
}

std::optional<std::string> NewestTokenIn(const Headers& headers) {
  const std::vector<std::string_view> history = HistoryIn(headers);
  if (history.empty()) return std::nullopt;
  return std::string(history.front().substr(0, history.front().find('-')));
}

CommitOutcome::Kind FindInHistory(const Headers& headers, const std::string& token,
                                  const std::string& base_version) {
  const std::vector<std::string_view> history = HistoryIn(headers);
  const auto own = std::ranges::find_if(history, [&](auto one) { return one.starts_with(token); });
  if (own != history.end())
    return own == history.begin() ? CommitOutcome::kApplied : CommitOutcome::kSuperseded;
  // Only one upload can replace a given version.
  const std::string base = BaseSuffix(base_version);
  return std::ranges::any_of(history, [&](auto one) { return one.ends_with(base); })
             ? CommitOutcome::kNotApplied
             : CommitOutcome::kUnknown;
}

}  // namespace warmset::origin
