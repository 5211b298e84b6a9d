#include "cache/volume/view_options.h"

#include <utility>
#include <vector>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"

namespace warmset::volume {
namespace {

constexpr std::size_t kNodesPerStep = 8192;

std::string OwnersOf(const DatasetOptions& dataset) {
  return fmt::format("{} {} {:o} {:o}", dataset.uid, dataset.gid, dataset.file_mode,
                     dataset.dir_mode);
}

}  // namespace

Appearance::Appearance(const DatasetOptions& dataset, index::Index& index, Kernel& kernel)
    : index_(index), kernel_(kernel) {
  const index::State state = index_.GetState().value_or(index::State());
  told_owners_ = state.cached_default_access;
  // Either the kernel knows nothing, or the lister is about to have it drop everything.
  if (!kernel_.HasMounts() || !state.listed) {
    Record(OwnersOf(dataset));
    told_fresh_ = std::make_shared<const DatasetOptions>(dataset);
  }
  Change(dataset);
}

void Appearance::Change(const DatasetOptions& dataset) {
  const MutexLock lock(mutex_);
  current_ = std::make_shared<const DatasetOptions>(dataset);
  if (std::exchange(telling_, true)) return;
  threads_.Spawn([this](const std::stop_token& stop) { KeepTelling(stop); });
}

View Appearance::Now(const index::Tree& tree) const {
  const MutexLock lock(mutex_);
  return {tree, current_};
}

void Appearance::KeepTelling(const std::stop_token& stop) {
  Backoff backoff(absl::Milliseconds(500), absl::Minutes(1));
  for (Options told;;) {
    Options wanted;
    {
      const MutexLock lock(mutex_);
      if (current_ == told) {
        telling_ = false;
        return;
      }
      wanted = current_;
    }
    const absl::Status status = Tell(wanted, stop);
    if (stop.stop_requested()) return;
    if (status.ok()) {
      told = wanted;
    } else {
      LogWarning("cannot show the volume's new options yet: {}", Message(status));
      Clock::Real().SleepFor(backoff.Next(), stop);
    }
  }
}

absl::Status Appearance::Tell(const Options& wanted, const std::stop_token& stop) {
  const bool owners = OwnersOf(*wanted) != told_owners_;
  if ((owners || wanted->always_fresh) && kernel_.HasMounts()) {
    if (owners) Record("");
    const absl::Status status = Walk(wanted, owners, stop);
    if (!status.ok()) told_fresh_ = nullptr;
    RETURN_IF_ERROR(status);
  }
  Record(OwnersOf(*wanted));
  told_fresh_ = wanted;
  return absl::OkStatus();
}

absl::Status Appearance::Walk(const Options& wanted, bool owners, const std::stop_token& stop) {
  std::vector<index::StaleName> stale;
  if (owners) stale.push_back({.directory = index::kRoot, .child = index::kRoot});
  index::Node last;
  for (bool more = true; more; stale.clear()) {
    if (stop.stop_requested()) return absl::CancelledError("stopped");
    {
      ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
      std::vector<index::Node> nodes;
      RETURN_IF_ERROR(tree.VisitAll(last, [&](const index::Node& node) {
        nodes.push_back(node);
        return nodes.size() < kNodesPerStep;
      }));
      more = nodes.size() == kNodesPerStep;
      if (more) last = nodes.back();

      View now(tree, wanted);
      View before(tree, told_fresh_);
      for (const index::Node& node : nodes) {
        if (owners && !node.access)
          stale.push_back({.directory = node.parent, .child = node.inode});
        ASSIGN_OR_RETURN(const Attributes shown, now.Of(node));
        if (!shown.always_fresh) continue;
        ASSIGN_OR_RETURN(const Attributes known, told_fresh_ ? before.Of(node) : Attributes());
        if (!known.always_fresh) stale.push_back({.directory = node.parent, .name = node.name});
      }
    }
    if (!stale.empty()) RETURN_IF_ERROR(kernel_.Invalidate(stale));
  }
  return absl::OkStatus();
}

void Appearance::Record(const std::string& owners) {
  if (std::exchange(told_owners_, owners) == owners) return;
  // A full disk must not keep an edit from this server's readers.
  index_
      .Edit([&](index::Editor& editor) {
        editor.state().cached_default_access = owners;
        return absl::OkStatus();
      })
      .IgnoreError();
}

}  // namespace warmset::volume
