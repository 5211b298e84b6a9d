#pragma once

#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/pool.h"
#include "cache/index/index.h"
#include "cache/index/spool.h"
#include "cache/origin/origin.h"

namespace warmset::index {

inline constexpr std::uint64_t kMaxFiles = 100'000'000;

// Brings the index in line with one listing, by mark and sweep.
//
// While the listing arrives, the index is only read: what it already has is marked, at a bit a
// file, and the rest is spooled. So a listing that breaks off changes nothing, and one that finds
// no change writes nothing. Applying takes many commits; between them every file is old or new.
// Paths that are held meanwhile stay as they are; see PathHolds.
class Merge {
 public:
  // `file_name` is what the file is called if the source turns out to be one. Commits draw on
  // `memory`.
  static absl::StatusOr<Merge> Begin(Index& index, std::string file_name, Pool* memory = nullptr);

  // OutOfRange past kMaxFiles.
  absl::Status AddPage(std::span<const origin::Entry> page);

  // For a listing of the whole source: what it did not have is retired. `amend` has the last word
  // on the state that is saved with it.
  absl::Status ApplyAll(const std::stop_token& stop,
                        const std::function<void(State&)>& amend = nullptr);

  // For a listing of what stands directly in `directory`.
  absl::Status ApplyDirectory(Inode directory, const std::stop_token& stop);

  // Before that, if the directory has been listed before: retires what has left it.
  absl::Status SweepDirectory(Inode directory, const std::stop_token& stop);

  std::uint64_t entries() const { return entries_; }

 private:
  Merge(Index& index, std::string file_name, Pool* memory, std::uint64_t serials)
      : index_(index),
        file_name_(std::move(file_name)),
        memory_(memory),
        watch_(std::make_unique<PathHolds::Watch>(index.holds())),
        marked_(serials),
        directories_(index.directory()),
        rest_(index.directory()) {}

  std::string_view PathOf(const origin::Entry& entry) const;
  void Mark(const Node& node);
  void Skip(std::string_view key, std::string_view reason);

  absl::StatusOr<std::optional<Inode>> MarkDirectories(const Tree& tree,
                                                       std::string_view directories);
  absl::StatusOr<Inode> MakeDirectories(Editor& editor, std::string_view directories);
  absl::Status Put(Editor& editor, Inode directory, std::string_view name,
                   const origin::Entry& entry);
  absl::Status Retire(Editor& editor, Inode inode);
  absl::Status RetireAll(Editor& editor, Inode inode, std::size_t& budget);
  absl::StatusOr<bool> IsHeld(const Tree& tree, const Node& node) const;
  bool IsUnmarked(const Node& node) const {
    return node.serial < marked_.size() && !marked_[node.serial];
  }
  absl::Status Sweep(const std::stop_token& stop);
  absl::Status Add(Editor& editor, std::span<const origin::Entry> entries);
  absl::Status AddSpooled(bool whole, const std::stop_token& stop);

  Index& index_;
  std::string file_name_;
  Pool* memory_;
  std::unique_ptr<PathHolds::Watch> watch_;
  std::vector<bool> marked_;  // By serial number. Nodes added since we began are past its end.
  Spool directories_;  // Those with an access, which must be in force before their files appear.
  Spool rest_;
  Skipped skipped_;
  std::uint64_t entries_ = 0;
};

}  // namespace warmset::index
