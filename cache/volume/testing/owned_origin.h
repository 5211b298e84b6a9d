#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "cache/origin/testing/memory_origin.h"

namespace warmset::volume {

// A MemoryOrigin with owners and links, like a shared file system. A directory is an empty object
// whose key ends in a slash. The root's key is "/".
class OwnedOrigin : public origin::MemoryOrigin {
 public:
  void SetAccess(const std::string& key, origin::Access access) {
    const MutexLock lock(extras_mutex_);
    extras_[key].access = access;
  }

  void PutDirectory(const std::string& key, origin::Access access) {
    SetAccess(key, access);
    Put(key, "");
  }

  void PutLink(const std::string& key, const std::string& target) {
    Put(key, target);
    const MutexLock lock(extras_mutex_);
    extras_[key].link_target = target;
  }

  absl::Status List(const origin::ListOptions& options, const origin::PageSink& sink) override {
    return MemoryOrigin::List(options, [&](std::vector<origin::Entry> page) {
      for (origin::Entry& entry : page) {
        const MutexLock lock(extras_mutex_);
        entry.access = extras_[entry.object.key].access;
        entry.link_target = extras_[entry.object.key].link_target;
      }
      return sink(std::move(page));
    });
  }

 private:
  Mutex extras_mutex_;
  std::map<std::string, origin::Entry> extras_ ABSL_GUARDED_BY(extras_mutex_);
};

}  // namespace warmset::volume
