#pragma once

#include <string>
#include <vector>

#include "cache/origin/mutator.h"
#include "cache/origin/posix/tree.h"

namespace warmset::origin {

// Makes the system calls for one Mutator call, on the calling thread. Any of them may block
// forever. Afterwards the thread may be acting as either the reader or the writer.
class PosixChanges {
 public:
  // The source is opened as `reader`, because `writer` may lack search permission on the
  // directories above it.
  PosixChanges(PosixTree& tree, Caller reader, Caller writer, PosixTree::Progress& progress)
      : tree_(tree), reader_(std::move(reader)), writer_(std::move(writer)), progress_(progress) {}

  absl::StatusOr<Entry> Inspect(const std::string& name);
  absl::Status CheckWritable(const std::string& key);
  absl::StatusOr<Entry> Put(const Upload& upload, const std::string& scratch);
  absl::StatusOr<Entry> MakeDirectory(const std::string& key, std::uint32_t mode, bool repeated);
  absl::StatusOr<Entry> MakeLink(const std::string& key, const std::string& target, bool repeated);
  absl::Status Remove(const std::string& key);
  absl::StatusOr<Changed> SetAttributes(const std::string& key, const AttributeChange& attributes,
                                        bool repeated);

  // Returns an identity of the file or directory at `key`, to pass to Rename.
  absl::StatusOr<std::string> Identify(const std::string& key);
  // Returns OK without renaming if the file with this `identity` is already at `to`.
  absl::StatusOr<std::vector<Changed>> Rename(const std::string& from, const std::string& to,
                                              const std::string& identity, bool recovering);

 private:
  struct Location {
    Fd directory;
    std::string name;  // "." for the source itself.
    std::string key;   // Without a trailing slash.
  };

  // Opens the parent directory of `key`. Leaves the thread acting as the writer.
  absl::StatusOr<Location> Resolve(const std::string& key);
  absl::StatusOr<struct stat> StatAt(const Location& location) const;
  absl::Status SetMode(const Location& location, std::uint32_t mode) const;
  absl::Status CopyStagedBytes(const Fd& file, const Upload& upload);
  absl::Status SyncDirectory(const Location& location) const;
  absl::Status Failure(std::string_view action, const std::string& key) const;

  PosixTree& tree_;
  const Caller reader_;
  const Caller writer_;
  PosixTree::Progress& progress_;
};

}  // namespace warmset::origin
