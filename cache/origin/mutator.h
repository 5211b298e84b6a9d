#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// The process on whose behalf a change is made.
struct Caller {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::vector<std::uint32_t> groups;
};

// One try at a change.
struct Attempt {
  Caller caller;
  bool again = false;  // An earlier try, perhaps by a server that died, may have taken effect.
  // That one may be long past, and others may have written since. So a Rename replaces nothing: it
  // finishes what has begun to show, and otherwise gives ECANCELED.
  bool late = false;
  std::stop_token stop;

  // For changes that take several steps. Before a step that could leave something behind,
  // they have a note of it saved. A later try is given the last one.
  std::string note;
  std::function<absl::Status(const std::string& note)> save_note;
};

struct Upload {
  std::string key;
  std::shared_ptr<const Fd> file;  // Its first `size` bytes stay as they are for the call.
  std::uint64_t size = 0;
  std::optional<Access> access;        // Nothing to leave it to the origin.
  std::optional<absl::Time> modified;  // Nothing for now.
  bool keep_access = false;            // That of a file which is replaced goes before `access`.
};

// A chmod, chown or utimens.
struct AttributeChange {
  bool ChangesOwner() const {
    return uid.value_or(shown.uid) != shown.uid || gid.value_or(shown.gid) != shown.gid;
  }

  Object known;  // By which an attempt that comes again knows the work of the one before.
  Access shown;  // What the caller sees now, for an origin that has none of its own.
  std::optional<std::uint32_t> mode;
  std::optional<std::uint32_t> uid;
  std::optional<std::uint32_t> gid;
  std::optional<absl::Time> modified;
  bool touch = false;  // That time is only our clock's word for "now".
};

// A file or directory after a change that left its bytes alone.
struct Changed {
  Entry entry;
  std::string was;  // The version that had those bytes before.
};

// Changes what is at a source. A key names a directory if it ends in a slash, or is empty. Each
// call is one attempt, is durable when it returns OK, and may be repeated. Safe to call from many
// threads, for keys of which none covers another.
//
// Errors are as Origin's, or are made by Refuse.
class Mutator {
 public:
  virtual ~Mutator() = default;

  // What stands under a name, file or directory, with all that these calls have said of it. The
  // name comes without a slash, and the entry's key has one if it is a directory.
  //   NotFound: nothing does.
  virtual absl::StatusOr<Entry> Inspect(const std::string& name, const std::stop_token& stop) = 0;

  // Refuses what is sure to make a Put of this key fail, before anything is written.
  virtual absl::Status CheckWritable(const std::string& key, const Attempt& attempt) = 0;

  // Makes or replaces a file, all at once.
  virtual absl::StatusOr<Entry> Put(const Upload& upload, const Attempt& attempt) = 0;

  // Removes what a Put or a SetAttributes that did not succeed has left, as the attempt's note
  // describes it.
  virtual absl::Status AbortUpload(const std::string& key, const Attempt& attempt) = 0;

  virtual absl::StatusOr<Entry> MakeDirectory(const std::string& key, const Access& access,
                                              const Attempt& attempt) = 0;
  virtual absl::StatusOr<Entry> MakeLink(const std::string& key, const std::string& target,
                                         const Attempt& attempt) = 0;

  // Sees to it that a directory outlasts the last thing in it.
  virtual absl::Status PreserveDirectory(const std::string& /*directory*/,
                                         const Attempt& /*attempt*/) {
    return absl::OkStatus();
  }

  // A file, or a directory that is empty. OK if it is not there.
  virtual absl::Status Remove(const std::string& key, const Attempt& attempt) = 0;

  // Replaces a file, or an empty directory, at `to`. Returns the file; or of a directory, those
  // files in it whose versions may have changed.
  virtual absl::StatusOr<std::vector<Changed>> Rename(const std::string& from,
                                                      const std::string& to,
                                                      const Attempt& attempt) = 0;

  virtual absl::StatusOr<Changed> SetAttributes(const std::string& key,
                                                const AttributeChange& revision,
                                                const Attempt& attempt) = 0;
};

inline bool IsDirectoryKey(std::string_view key) { return key.empty() || key.ends_with('/'); }

// Fills `piece` from the upload's file. A failure is not transient.
absl::Status ReadStaged(const Upload& upload, std::uint64_t offset, std::span<char> piece);

// A refusal that a file system call has its own errno for.
absl::Status RefuseWith(int error, std::string_view message);
template <typename... Args>
absl::Status Refuse(int error, fmt::format_string<Args...> format, Args&&... args) {
  return RefuseWith(error, fmt::format(format, std::forward<Args>(args)...));
}
std::optional<int> ErrnoOf(const absl::Status& status);

// "cannot <action> <what>: <message>", as Annotate makes it.
absl::Status Cannot(std::string_view action, std::string_view what, const absl::Status& status);

// EINVAL unless the key is valid UTF-8, which buckets and HDFS insist on.
absl::Status CheckUtf8(std::string_view key);

// A name under which a file is written until it is whole. No volume shows such names.
std::string NewScratchName();
bool IsScratchName(std::string_view name);

}  // namespace warmset::origin
