#include "cache/origin/testing/memory_origin.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace warmset::origin {

Object MemoryOrigin::Put(const std::string& key, std::string bytes) {
  const MutexLock lock(mutex_);
  ++puts_;
  const Object object{.key = key, .version = fmt::format("v{}", puts_), .size = bytes.size()};
  objects_[key] = {{object, absl::FromUnixSeconds(1'700'000'000 + puts_)}, std::move(bytes)};
  return object;
}

void MemoryOrigin::Remove(const std::string& key) {
  const MutexLock lock(mutex_);
  objects_.erase(key);
}

void MemoryOrigin::SetPageSize(std::size_t entries) {
  const MutexLock lock(mutex_);
  page_size_ = std::max<std::size_t>(entries, 1);
}

void MemoryOrigin::SetReadHook(ReadHook hook) {
  const MutexLock lock(mutex_);
  read_hook_ = hook ? std::make_shared<ReadHook>(std::move(hook)) : nullptr;
}

void MemoryOrigin::SetListHook(ListHook hook) {
  const MutexLock lock(mutex_);
  list_hook_ = hook ? std::make_shared<ListHook>(std::move(hook)) : nullptr;
}

std::vector<Entry> MemoryOrigin::Select(const std::optional<std::string>& directory) const {
  const std::string prefix = directory.value_or("");
  std::vector<Entry> entries;
  for (auto it = objects_.upper_bound(prefix);
       it != objects_.end() && it->first.starts_with(prefix); ++it) {
    const std::size_t slash = directory ? it->first.find('/', prefix.size()) : std::string::npos;
    if (slash == std::string::npos) {
      entries.push_back(it->second.entry);
    } else if (std::string name = it->first.substr(0, slash + 1);
               entries.empty() || entries.back().object.key != name) {
      entries.push_back({.object = {.key = std::move(name)}});
    }
  }
  if (entries.empty() && prefix.empty() && objects_.contains("")) {
    entries.push_back(objects_.at("").entry);
  }
  return entries;
}

absl::Status MemoryOrigin::List(const ListOptions& options, const PageSink& sink) {
  std::vector<Entry> entries;
  std::size_t page_size = 0;
  {
    const MutexLock lock(mutex_);
    entries = Select(options.directory);
    page_size = page_size_;
  }
  std::span<const Entry> rest = entries;
  for (std::size_t page = 0; page == 0 || !rest.empty(); ++page) {
    ++list_pages_;
    const auto hook = [this] {
      const MutexLock lock(mutex_);
      return list_hook_;
    }();
    if (hook) RETURN_IF_ERROR((*hook)(options, page));
    if (options.stop.stop_requested()) return Error(Code::kCancelled, "the listing was cancelled");

    const auto taken = rest.first(std::min(page_size, rest.size()));
    rest = rest.subspan(taken.size());
    if (!taken.empty()) RETURN_IF_ERROR(sink({taken.begin(), taken.end()}));
  }
  if (entries.empty() && options.directory.value_or("").empty()) {
    return Error(Code::kNotFound, Reason::kMissingSource, "there is nothing at {}", Locate(""));
  }
  return absl::OkStatus();
}

absl::Status MemoryOrigin::Read(const Object& object, std::uint64_t offset, std::span<char> out,
                                std::stop_token stop) {
  ++reads_;
  const auto hook = [this] {
    const MutexLock lock(mutex_);
    return read_hook_;
  }();
  if (hook) RETURN_IF_ERROR((*hook)(object, offset, out.size(), stop));

  const auto fail = [&](Code code, std::string_view cause) {
    return Error(code, "cannot read {}: {}", Printable(Locate(object.key)), cause);
  };
  if (stop.stop_requested()) return fail(Code::kCancelled, "cancelled");
  if (!Covers(object, offset, out.size())) return fail(Code::kOutOfRange, "it ends too soon");
  if (out.empty()) return absl::OkStatus();

  const MutexLock lock(mutex_);
  const auto it = objects_.find(object.key);
  if (it == objects_.end()) return fail(Code::kNotFound, "it is gone");
  const Object& current = it->second.entry.object;
  if (current.version != object.version || current.size != object.size) {
    return WithReason(fail(Code::kFailedPrecondition, "it was replaced"), Reason::kStaleVersion);
  }
  it->second.bytes.copy(out.data(), out.size(), offset);
  read_bytes_ += out.size();
  return absl::OkStatus();
}

std::string MemoryOrigin::Locate(std::string_view key) const {
  return fmt::format("memory://bucket/{}", key);
}

}  // namespace warmset::origin
