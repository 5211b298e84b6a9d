#pragma once

#include <deque>
#include <functional>
#include <map>
#include <stop_token>
#include <string>

#include "cache/write/write_context.h"

namespace warmset::writing {

// Keeps what is written warm. Blocks are filed by path and version, so it brings each draft into
// the cache once the origin has it, and files blocks anew when their file is renamed. All of that
// costs only speed if it fails. Safe to call from many threads, and one thread does the work.
class Warmer {
 public:
  explicit Warmer(WriteContext& context) : context_(context) {}

  // The same bytes have another path, or another version.
  void Refile(const index::File& before, const index::File& after);

  // The same for all in a directory. `versions` are by the new path, of those whose version
  // changed.
  void RefileBelow(Inode directory, std::string from, std::string to,
                   std::map<std::string, origin::Changed> versions);

  // The file has other bytes now.
  void Forget(const index::File& before);

  // Does all that is due, and drops the drafts that have served.
  void Work(const std::stop_token& stop);
  bool HasWork() const;

 private:
  using Job = std::function<void(const std::stop_token&)>;
  // Gives a block's bytes, in the buffer; or nothing, to pass over it.
  using ReadBlock = std::function<std::optional<std::span<const char>>(std::uint32_t block,
                                                                       std::span<char> buffer)>;

  void Add(Job job);
  void Move(const fetch::Source& from, const fetch::Source& to, const std::stop_token& stop);
  void Settle(StagedFile& draft, const std::stop_token& stop);
  void Store(const fetch::Source& source, const ReadBlock& read, const std::stop_token& stop);

  WriteContext& context_;
  mutable Mutex mutex_;
  std::deque<Job> jobs_ ABSL_GUARDED_BY(mutex_);  // The first stays while it is under way.
};

}  // namespace warmset::writing
