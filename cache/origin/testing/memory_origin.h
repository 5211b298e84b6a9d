#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// An in-memory origin with hooks to inject failures. It passes the same conformance suite as S3.
class MemoryOrigin : public Origin {
 public:
  // A hook runs before each read or page, with no lock held. It may block. If it returns an error,
  // the call returns that error.
  using ReadHook = std::function<absl::Status(const Object&, std::uint64_t offset, std::size_t size,
                                              std::stop_token)>;
  using ListHook = std::function<absl::Status(const ListOptions&, std::size_t page)>;

  // Makes a new version. The empty key makes the source one file.
  Object Put(const std::string& key, std::string bytes);
  void Remove(const std::string& key);

  void SetPageSize(std::size_t entries);
  void SetReadHook(ReadHook hook);
  void SetListHook(ListHook hook);

  // Reads and pages are counted when they start, even if they then block or fail. Bytes are counted
  // when they are delivered.
  std::uint64_t reads() const { return reads_; }
  std::uint64_t read_bytes() const { return read_bytes_; }
  std::uint64_t list_pages() const { return list_pages_; }

  // Lists the objects as they were when the call began.
  absl::Status List(const ListOptions& options, const PageSink& sink) override;
  absl::Status Read(const Object& object, std::uint64_t offset, std::span<char> out,
                    std::stop_token stop) override;
  std::string Locate(std::string_view key) const override;
  void SetCredentials(const Credentials& /*credentials*/) override {}

 private:
  struct Stored {
    Entry entry;
    std::string bytes;
  };

  std::vector<Entry> Select(const std::optional<std::string>& directory) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  std::map<std::string, Stored> objects_ ABSL_GUARDED_BY(mutex_);
  std::int64_t puts_ ABSL_GUARDED_BY(mutex_) = 0;
  std::size_t page_size_ ABSL_GUARDED_BY(mutex_) = 1000;
  // Shared, so that a hook keeps its state between calls and may be replaced while it runs.
  std::shared_ptr<ReadHook> read_hook_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<ListHook> list_hook_ ABSL_GUARDED_BY(mutex_);

  std::atomic<std::uint64_t> reads_ = 0;
  std::atomic<std::uint64_t> read_bytes_ = 0;
  std::atomic<std::uint64_t> list_pages_ = 0;
};

}  // namespace warmset::origin
