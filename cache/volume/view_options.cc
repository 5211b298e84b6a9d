#include "cache/volume/view_options.h"

#include <utility>
#include <vector>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"

namespace warmset::volume {
namespace {

constexpr std::size_t kNodesPerStep = 8192;

std::string DefaultAccessOf(const DatasetOptions& dataset) {
  return fmt::format("{} {} {:o} {:o}", dataset.uid, dataset.gid, dataset.file_mode,
                     dataset.dir_mode);
}

}  // namespace

ViewOptions::ViewOptions(const DatasetOptions& dataset, index::Index& index, Kernel& kernel)
    : index_(index), kernel_(kernel) {
  const index::State state = index_.GetState().value_or(index::State());
  cached_defaults_ = state.cached_default_access;
  // Either the kernel has cached nothing, or the lister is about to invalidate everything.
  if (!kernel_.HasMounts() || !state.listed) {
    SaveCachedDefaults(DefaultAccessOf(dataset));
    cached_options_ = std::make_shared<const DatasetOptions>(dataset);
  }
  Change(dataset);
}

void ViewOptions::Change(const DatasetOptions& dataset) {
  const MutexLock lock(mutex_);
  current_ = std::make_shared<const DatasetOptions>(dataset);
  if (std::exchange(invalidating_, true)) return;
  threads_.Spawn([this](const std::stop_token& stop) { RunInvalidation(stop); });
}

View ViewOptions::ViewOf(const index::Tree& tree) const {
  const MutexLock lock(mutex_);
  return {tree, current_};
}

void ViewOptions::RunInvalidation(const std::stop_token& stop) {
  Backoff backoff(absl::Milliseconds(500), absl::Minutes(1));
  for (Options applied;;) {
    Options target;
    {
      const MutexLock lock(mutex_);
      if (current_ == applied) {
        invalidating_ = false;
        return;
      }
      target = current_;
    }
    const absl::Status status = Apply(target, stop);
    if (stop.stop_requested()) return;
    if (status.ok()) {
      applied = target;
    } else {
      LogWarning("cannot apply the volume's new options to its mounts yet: {}", Message(status));
      Clock::Real().SleepFor(backoff.Next(), stop);
    }
  }
}

absl::Status ViewOptions::Apply(const Options& target, const std::stop_token& stop) {
  const bool defaults_changed = DefaultAccessOf(*target) != cached_defaults_;
  if ((defaults_changed || target->always_fresh) && kernel_.HasMounts()) {
    if (defaults_changed) SaveCachedDefaults("");
    const absl::Status status = InvalidateAffected(target, defaults_changed, stop);
    if (!status.ok()) cached_options_ = nullptr;
    RETURN_IF_ERROR(status);
  }
  SaveCachedDefaults(DefaultAccessOf(*target));
  cached_options_ = target;
  return absl::OkStatus();
}

absl::Status ViewOptions::InvalidateAffected(const Options& target, bool defaults_changed,
                                             const std::stop_token& stop) {
  std::vector<index::StaleName> stale;
  if (defaults_changed) stale.push_back({.directory = index::kRoot, .child = index::kRoot});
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

      View now(tree, target);
      View before(tree, cached_options_);
      for (const index::Node& node : nodes) {
        if (defaults_changed && !node.access)
          stale.push_back({.directory = node.parent, .child = node.inode});
        ASSIGN_OR_RETURN(const Attributes shown, now.Of(node));
        if (!shown.always_fresh) continue;
        ASSIGN_OR_RETURN(const Attributes cached, cached_options_ ? before.Of(node) : Attributes());
        if (!cached.always_fresh) stale.push_back({.directory = node.parent, .name = node.name});
      }
    }
    if (!stale.empty()) RETURN_IF_ERROR(kernel_.Invalidate(stale));
  }
  return absl::OkStatus();
}

void ViewOptions::SaveCachedDefaults(const std::string& defaults) {
  if (std::exchange(cached_defaults_, defaults) == defaults) return;
  // Ignore errors: a full disk must not stop the new options from reaching this server's readers.
  index_
      .Edit([&](index::Editor& editor) {
        editor.state().cached_default_access = defaults;
        return absl::OkStatus();
      })
      .IgnoreError();
}

}  // namespace warmset::volume
