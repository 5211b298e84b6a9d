#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "cache/write/records.h"

namespace warmset::writing {

// The directory in which one volume's files wait for the origin. It is no part of the cache:
// nothing is evicted from it, and the cache gives way to it. Safe to call from many threads.
//
// Errors are made by origin::Refuse: ENOSPC if the disk is full, and EIO for the rest.
class Staging {
 public:
  enum class Kind { kData, kDraft, kIntent };

  struct Contents {
    std::map<Inode, StagedFileRecord> drafts;
    std::map<std::uint64_t, IntentRecord> intents;
  };

  // The directory is made when it is first needed.
  Staging(std::string directory, std::uint64_t keep_free_bytes)
      : directory_(std::move(directory)), keep_free_bytes_(keep_free_bytes) {}

  // What earlier servers left. Deletes whatever is damaged or belongs to no record.
  //   IsNewerFormat: a newer release wrote it; nothing is touched.
  absl::StatusOr<Contents> Load() const;

  absl::StatusOr<Fd> OpenData(Inode file, int flags) const;

  // A record is wholly old or wholly new after the death of a process. Only a `durable` one
  // outlasts the machine's.
  absl::Status Save(Kind kind, std::uint64_t number, std::string_view record, bool durable) const;
  void Remove(Kind kind, std::uint64_t number) const;

  std::uint64_t FreeBytes() const;

  // Calls `make_room` for as long as that helps, and waits a little for drafts to leave.
  absl::Status AwaitRoom(std::uint64_t bytes, const std::function<void()>& make_room,
                         const std::stop_token& stop) const;

  // Turns the error of a call on a staged file into one of ours.
  absl::Status Explain(const absl::Status& status) const;

 private:
  std::uint64_t DiskFreeBytes() const;
  std::string PathOf(Kind kind, std::uint64_t number) const;

  const std::string directory_;
  const std::uint64_t keep_free_bytes_;
};

// Differs after each boot of the machine.
const std::string& BootId();

}  // namespace warmset::writing
