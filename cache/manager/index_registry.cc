#include "cache/manager/index_registry.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "absl/time/clock.h"
#include "base/bytes.h"
#include "base/config/units.h"
#include "base/files.h"
#include "base/log.h"

namespace warmset::manager {
namespace {

using VolumeMetadata = IndexRegistry::VolumeMetadata;

// With less, a new index would most likely run out of room in its first listing.
constexpr std::uint64_t kMinFreeBytes = 16 * kMiB;

// The time of a claim is kept to within this, so that the disk is not written at every look.
constexpr absl::Duration kClaimedGrain = absl::Seconds(10);

constexpr std::string_view kCardHeading = "warmset card 1\n";

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::vector<std::string> NamesIn(const std::string& directory) {
  return ListDirectory(directory).value_or(std::vector<std::string>());
}

std::string Encode(const VolumeMetadata& card) {
  std::string bytes(kCardHeading);
  AppendString(bytes, card.dataset_id);
  for (const auto* parts : {&card.reach, &card.roots}) {
    AppendVarint(bytes, parts->size());
    for (const std::string& part : *parts) AppendString(bytes, part);
  }
  AppendVarint(bytes, card.listed_at_unix_seconds);
  AppendString(bytes, card.refresh_now);
  AppendString(bytes, card.evict_now);
  AppendString(bytes, card.listed_for);
  AppendVarint(bytes, card.given_up ? 1 : 0);
  return bytes;
}

VolumeMetadata Decode(std::string_view bytes) {
  ByteReader reader(bytes);
  if (reader.Bytes(kCardHeading.size()) != kCardHeading) return {};
  VolumeMetadata card;
  card.dataset_id = reader.String();
  for (auto* parts : {&card.reach, &card.roots}) {
    for (std::uint64_t left = reader.Varint(); left > 0 && reader.ok(); --left) {
      parts->emplace_back(reader.String());
    }
  }
  card.listed_at_unix_seconds = static_cast<std::int64_t>(reader.Varint());
  card.refresh_now = reader.String();
  card.evict_now = reader.String();
  card.listed_for = reader.String();
  card.given_up = reader.Varint() != 0;
  return reader.ok() ? card : VolumeMetadata();
}

bool Reaches(const VolumeMetadata& card, const std::string& part) {
  return std::ranges::any_of(card.reach, [&](const auto& own) { return part.starts_with(own); });
}

}  // namespace

bool VolumeMetadata::Overlaps(const VolumeMetadata& other) const {
  return std::ranges::any_of(other.reach, [&](const auto& part) { return Reaches(*this, part); }) ||
         std::ranges::any_of(reach, [&](const auto& part) { return Reaches(other, part); });
}

bool VolumeMetadata::Covers(const VolumeMetadata& other) const {
  return !other.reach.empty() &&
         std::ranges::all_of(other.reach, [&](const auto& part) { return Reaches(*this, part); });
}

IndexRegistry::IndexRegistry(const std::string& state_directory,
                             const std::string& memory_directory)
    : on_disk_(state_directory + "/index/"), in_memory_(memory_directory + "/index/") {
  for (const std::string& directory : {on_disk_, in_memory_}) {
    for (const std::string& id : NamesIn(directory)) {
      cards_[id] = Decode(ReadFile(CardPath(id)).value_or(""));
    }
  }
}

absl::StatusOr<std::unique_ptr<index::Index>> IndexRegistry::Open(const std::string& id,
                                                                  bool mounted) {
  ASSIGN_OR_RETURN(auto index, OpenAnywhere(id, mounted));
  const MutexLock lock(mutex_);
  cards_.try_emplace(id);
  return index;
}

absl::StatusOr<std::unique_ptr<index::Index>> IndexRegistry::OpenAnywhere(const std::string& id,
                                                                          bool mounted) const {
  if (!Exists(in_memory_ + id)) {
    auto index = OpenOnDisk(id, mounted);
    // These two are about the index, and not the disk.
    if (index.ok() || absl::IsFailedPrecondition(index.status()) ||
        absl::IsUnavailable(index.status())) {
      return index;
    }
    LogWarning("{}; keeping the index of {} in memory", Message(index.status()), id);
  }
  return index::Index::Open(in_memory_ + id, mounted);
}

absl::StatusOr<std::unique_ptr<index::Index>> IndexRegistry::OpenOnDisk(const std::string& id,
                                                                        bool mounted) const {
  if (!Exists(on_disk_ + id)) {
    const absl::Status made = MakeDirectories(on_disk_ + id);
    if (!made.ok()) return absl::InternalError(made.message());
    std::error_code error;
    if (std::filesystem::space(on_disk_, error).available < kMinFreeBytes) {
      return Error(Code::kResourceExhausted, "the disk under {} is full", on_disk_);
    }
  }
  return index::Index::Open(on_disk_ + id, mounted);
}

void IndexRegistry::Close(const std::string& id) {
  RemoveTree(in_memory_ + id).IgnoreError();
  if (!Exists(on_disk_ + id)) Remove(id);
}

void IndexRegistry::Remove(const std::string& id) {
  RemoveTree(DirectoryOf(id)).IgnoreError();
  const MutexLock lock(mutex_);
  cards_.erase(id);
}

std::map<std::string, VolumeMetadata> IndexRegistry::Cards() const {
  const MutexLock lock(mutex_);
  return cards_;
}

VolumeMetadata IndexRegistry::CardOf(const std::string& id) const {
  const MutexLock lock(mutex_);
  const auto found = cards_.find(id);
  return found == cards_.end() ? VolumeMetadata() : found->second;
}

std::vector<std::string> IndexRegistry::RootsOf(const std::string& dataset_id) const {
  const MutexLock lock(mutex_);
  std::vector<std::string> roots;
  for (const auto& [id, card] : cards_) {
    if (card.dataset_id == dataset_id)
      roots.insert(roots.end(), card.roots.begin(), card.roots.end());
  }
  return roots;
}

void IndexRegistry::Edit(const std::string& id, const std::function<void(VolumeMetadata&)>& edit) {
  const MutexLock editing(edit_mutex_);
  std::string bytes;
  {
    const MutexLock lock(mutex_);
    const auto found = cards_.find(id);
    if (found == cards_.end()) return;
    edit(found->second);
    bytes = Encode(found->second);
  }
  // Compared with the file, which goes when a damaged index is started afresh.
  const std::string path = CardPath(id);
  if (ReadFile(path).value_or("") == bytes) return;
  const std::string directory = DirectoryOf(id);
  std::error_code error;
  const auto claimed_at = std::filesystem::last_write_time(directory, error);
  ReplaceFile(path, bytes).IgnoreError();
  if (!error) std::filesystem::last_write_time(directory, claimed_at, error);
}

std::string IndexRegistry::DirectoryOf(const std::string& id) const {
  return (Exists(in_memory_ + id) ? in_memory_ : on_disk_) + id;
}

std::uint64_t IndexRegistry::DiskBytes() const {
  std::uint64_t bytes = 0;
  for (const std::string& id : NamesIn(on_disk_)) bytes += AllocatedBytes(on_disk_ + id);
  return bytes;
}

void IndexRegistry::NoteClaimed(const std::string& id) const {
  if (SinceClaimed(id) > kClaimedGrain) utimensat(AT_FDCWD, (on_disk_ + id).c_str(), nullptr, 0);
}

absl::Duration IndexRegistry::SinceClaimed(const std::string& id) const {
  struct stat directory{};
  if (stat((on_disk_ + id).c_str(), &directory) != 0) return absl::ZeroDuration();
  return absl::Now() - absl::TimeFromTimespec(directory.st_mtim);
}

}  // namespace warmset::manager
