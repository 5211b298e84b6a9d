#include "cache/write/intents.h"

#include <algorithm>
#include <random>

#include "cache/write/path_locks.h"

namespace warmset::writing {

origin::Attempt Intents::AttemptFor(Intent& intent, origin::Attempt attempt) const {
  attempt.note = intent.note;
  attempt.save_note = [this, &intent](const std::string& note) {
    if (intent.number == 0) {
      std::random_device random;
      intent.number = std::uniform_int_distribution<std::uint64_t>(1)(random);
    }
    intent.note = note;
    return staging_.Save(Staging::Kind::kIntent, intent.number, Encode(intent), /*durable=*/true);
  };
  return attempt;
}

void Intents::Finish(const Intent& intent) const {
  if (intent.number != 0) staging_.Remove(Staging::Kind::kIntent, intent.number);
}

void Intents::Postpone(Intent intent) {
  if (intent.number == 0) return;
  // Keep listings from exposing a half-finished rename.
  if (intent.IsRename())
    intent.holds = {holds_.Take(PathOfKey(intent.key)), holds_.Take(PathOfKey(intent.to))};
  const MutexLock lock(mutex_);
  postponed_.push_back(std::move(intent));
}

std::optional<Intent> Intents::Take(const std::string& key, const std::string& to) {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find_if(
      postponed_, [&](const Intent& intent) { return intent.key == key && intent.to == to; });
  if (found == postponed_.end()) return std::nullopt;
  Intent intent = std::move(*found);
  postponed_.erase(found);
  return intent;
}

std::vector<IntentRecord> Intents::Postponed() const {
  const MutexLock lock(mutex_);
  return {postponed_.begin(), postponed_.end()};
}

std::optional<IntentRecord> Intents::FindOverlappingRename(
    const std::vector<std::string>& paths) const {
  const MutexLock lock(mutex_);
  for (const IntentRecord& record : postponed_) {
    if (record.IsRename() && PathsOverlap(PathsOf(record), paths)) return record;
  }
  return std::nullopt;
}

std::vector<std::string> PathsOf(const IntentRecord& record) {
  if (record.IsRename()) return {PathOfKey(record.key), PathOfKey(record.to)};
  return {record.key};
}

}  // namespace warmset::writing
