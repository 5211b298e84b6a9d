#pragma once

#include <string>
#include <vector>

#include "cache/origin/mutator.h"
#include "cache/origin/posix/tree.h"

namespace warmset::origin {

// The system calls behind one of Mutator's, on the thread that makes this. Any of them may block
// for ever. It leaves the thread as either account.
class PosixChanges {
 public:
  // The source is found as `reader`, since `writer` may have no way through the directories above
  // it.
  PosixChanges(PosixTree& tree, Caller reader, Caller writer, PosixTree::Progress& progress)
      : tree_(tree), reader_(std::move(reader)), writer_(std::move(writer)), progress_(progress) {}

  absl::StatusOr<Entry> Inspect(const std::string& name);
  absl::Status CheckWritable(const std::string& key);
  absl::StatusOr<Entry> Put(const Upload& upload, const std::string& scratch);
  absl::StatusOr<Entry> MakeDirectory(const std::string& key, std::uint32_t mode, bool again);
  absl::StatusOr<Entry> MakeLink(const std::string& key, const std::string& target, bool again);
  absl::Status Remove(const std::string& key);
  absl::StatusOr<Changed> SetAttributes(const std::string& key, const AttributeChange& revision,
                                        bool again);

  // What stands at `key`, in a form that Rename knows again.
  absl::StatusOr<std::string> Identify(const std::string& key);
  // OK, with nothing done, if that is at `to` already.
  absl::StatusOr<std::vector<Changed>> Rename(const std::string& from, const std::string& to,
                                              const std::string& identity, bool late);

 private:
  struct Place {
    Fd directory;
    std::string name;  // "." for the source itself.
    std::string key;   // With no slash at its end.
  };

  // Leaves the thread as the writer.
  absl::StatusOr<Place> Find(const std::string& key);
  absl::StatusOr<struct stat> Examine(const Place& place) const;
  absl::Status SetMode(const Place& place, std::uint32_t mode) const;
  absl::Status Fill(const Fd& file, const Upload& upload);
  absl::Status Settle(const Place& place) const;
  absl::Status Failure(std::string_view action, const std::string& key) const;

  PosixTree& tree_;
  const Caller reader_;
  const Caller writer_;
  PosixTree::Progress& progress_;
};

}  // namespace warmset::origin
