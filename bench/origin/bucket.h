#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/mutex.h"
#include "bench/origin/connection.h"

namespace warmset::bench {

// An S3 bucket of any name, which starts with the files of a directory. It checks no signature, and
// assumes that keys need no escaping in XML. `GET /requests` gives the number of requests so far,
// and `GET /bytes` how many bytes of bodies it has received, and of objects sent.
//
// Writes change only its memory. Of an object that came in parts, or has more than kMaxKeptBytes,
// it keeps the size but not the bytes. A copy takes as long as sending its bytes would.
class Bucket {
 public:
  Bucket(const std::string& directory, const Network& network);

  void Handle(Request& request, Connection& connection);

 private:
  struct Object {
    off_t size = 0;
    std::string etag;
    std::string metadata;  // As lines of a reply.
    std::optional<std::string> bytes;
    bool is_file = false;
  };
  struct Upload {
    std::string metadata;
    std::map<std::string, off_t> part_sizes;
  };
  struct Reply {
    std::string status = "200 OK";
    std::string body;
    std::string headers;
    off_t copied_bytes = 0;
  };

  static Reply Refusal(const std::string& status, const std::string& code);
  std::optional<Object> Find(const std::string& key) const;
  void Get(const Request& request, const std::string& key, Connection& connection);
  std::string List(std::map<std::string, std::string>& query) const;
  Reply Change(Request& request, const std::string& key);
  // The object that a PUT carries, or else the object or the range that it copies.
  std::optional<Object> Content(Request& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Reply Complete(const std::string& key, const Upload& upload)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string directory_;
  const Network network_;
  std::atomic<std::uint64_t> requests_ = 0;
  std::atomic<std::uint64_t> received_bytes_ = 0;
  std::atomic<std::uint64_t> sent_bytes_ = 0;

  mutable Mutex mutex_;
  std::map<std::string, Object> objects_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Upload> uploads_ ABSL_GUARDED_BY(mutex_);  // By id.
  std::uint64_t changes_ ABSL_GUARDED_BY(mutex_) = 0;              // Makes ids and ETags.
};

}  // namespace warmset::bench
