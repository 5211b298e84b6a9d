#include "cache/origin/posix/origin.h"

#include <algorithm>

#include "base/backoff.h"
#include "base/mutex.h"
#include "base/text.h"
#include "base/threads.h"
#include "cache/origin/open.h"
#include "cache/origin/posix/mutator.h"
#include "cache/origin/posix/scheme.h"
#include "cache/origin/posix/threads.h"
#include "cache/origin/posix/tree.h"

namespace warmset::origin {
namespace {

using Progress = ShareThreads::Progress;

constexpr absl::Duration kStallLimit = absl::Seconds(10);

// On a network file system each name costs a round trip, so even a single large directory is
// divided among threads.
constexpr std::ptrdiff_t kNamesPerPage = 256;
constexpr std::size_t kMaxListingThreads = 16;

// A PosixTree, and the threads that make its blocking calls.
class Share {
 public:
  Share(const SourceUrl& source, const OriginConfig& config)
      : tree_(std::make_shared<PosixTree>(config.prefix, source, config.writable)),
        threads_(config.read_as, kStallLimit) {}

  const std::shared_ptr<PosixTree>& tree() const { return tree_; }
  std::string PathOf(std::string_view key) const { return tree_->PathOf(key); }

  // `work` takes the tree and a Progress, and must own everything else that it uses.
  template <typename Work>
  auto Call(std::string_view key, const std::stop_token& stop, Work work) {
    using Result = std::invoke_result_t<Work, PosixTree&, Progress&>;
    Result result = threads_.Run<typename Result::value_type>(
        PathOf(key), stop, [tree = tree_, work = std::move(work)](Progress& progress) {
          return work(*tree, progress);
        });
    if (!result.ok()) result = AsOriginError(result.status());
    return result;
  }

 private:
  const std::shared_ptr<PosixTree> tree_;
  ShareThreads threads_;
};

// One listing.
class Walk {
 public:
  Walk(Share& share, Clock& clock, const ListOptions& options, const PageSink& sink)
      : share_(share), clock_(clock), options_(options), sink_(sink) {}

  absl::Status Run() {
    const std::stop_callback cancel(options_.stop, [this] { stop_.request_stop(); });
    const std::string directory = options_.directory.value_or("");
    ASSIGN_OR_RETURN(const Entry root,
                     WithRetries("", [](PosixTree& tree, Progress&) { return tree.StatRoot(); }));
    if (directory.empty()) RETURN_IF_ERROR(sink_({root}));
    if (root.object.key.empty()) return absl::OkStatus();

    Add({.directory = directory});
    const MutexLock lock(mutex_);
    while (workers_ > 0) finished_.Wait(mutex_);
    return status_;
  }

 private:
  // Stats `names` in `directory`. If `names` is empty, reads the directory's names instead.
  struct Step {
    std::string directory;
    std::vector<std::string> names;
  };

  template <typename Work>
  std::invoke_result_t<Work, PosixTree&, Progress&> WithRetries(const std::string& key,
                                                                const Work& work) {
    const absl::Time deadline = clock_.Now() + options_.timeout;
    Backoff backoff(absl::Milliseconds(100), absl::Seconds(5));
    while (true) {
      auto result = share_.Call(key, stop_.get_token(), work);
      if (!IsTransient(result.status()) || clock_.Now() >= deadline) return result;
      clock_.SleepFor(std::min(backoff.Next(), deadline - clock_.Now()), stop_.get_token());
    }
  }

  void Add(Step step) {
    const MutexLock lock(mutex_);
    steps_.push_back(std::move(step));
    if (workers_ == kMaxListingThreads) return;
    ++workers_;
    threads_.Spawn([this](const std::stop_token&) { Work(); });
  }

  void Work() {
    while (const std::optional<Step> step = Take()) {
      const absl::Status status =
          step->names.empty() ? FindNames(step->directory) : StatNames(*step);
      if (status.ok()) continue;
      {
        const MutexLock lock(mutex_);
        status_.Update(status);
      }
      stop_.request_stop();
    }
  }

  // Takes the newest step first, so that the names of only a few directories are in memory at once.
  std::optional<Step> Take() {
    const MutexLock lock(mutex_);
    if (steps_.empty() || !status_.ok()) {
      if (--workers_ == 0) finished_.NotifyOne();
      return std::nullopt;
    }
    Step step = std::move(steps_.back());
    steps_.pop_back();
    return step;
  }

  absl::Status FindNames(const std::string& directory) {
    ASSIGN_OR_RETURN(std::vector<std::string> names,
                     WithRetries(directory, [directory](PosixTree& tree, Progress& progress) {
                       return tree.ListNames(directory, progress);
                     }));
    while (!names.empty()) {
      const auto first = names.end() - std::min(std::ssize(names), kNamesPerPage);
      Add({directory, {std::make_move_iterator(first), std::make_move_iterator(names.end())}});
      names.erase(first, names.end());
    }
    return absl::OkStatus();
  }

  absl::Status StatNames(const Step& step) {
    ASSIGN_OR_RETURN(std::vector<Entry> page,
                     WithRetries(step.directory, [step](PosixTree& tree, Progress& progress) {
                       return tree.StatNames(step.directory, step.names, progress);
                     }));
    for (const Entry& entry : page) {
      if (!options_.directory && entry.object.key.ends_with('/'))
        Add({.directory = entry.object.key});
    }
    const MutexLock lock(sink_mutex_);
    if (sink_status_.ok() && !page.empty()) sink_status_ = sink_(std::move(page));
    return sink_status_;
  }

  Share& share_;
  Clock& clock_;
  const ListOptions& options_;
  const PageSink& sink_;
  std::stop_source stop_;

  Mutex sink_mutex_;
  absl::Status sink_status_ ABSL_GUARDED_BY(sink_mutex_);

  Mutex mutex_;
  CondVar finished_;
  std::vector<Step> steps_ ABSL_GUARDED_BY(mutex_);
  std::size_t workers_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  ThreadGroup threads_;
};

class PosixOrigin : public Origin {
 public:
  PosixOrigin(const SourceUrl& source, const OriginConfig& config, Clock& clock)
      : share_(source, config),
        clock_(clock),
        mutator_(config.writable ? MakePosixMutator(share_.tree(), config) : nullptr) {}

  absl::Status List(const ListOptions& options, const PageSink& sink) override {
    return Walk(share_, clock_, options, sink).Run();
  }

  absl::StatusOr<Entry> Stat(const std::string& key, const std::stop_token& stop) override {
    return share_.Call(key, stop, [key](PosixTree& tree, Progress&) { return tree.Stat(key); });
  }

  // A system call cannot be cancelled, and a second one would wait for the same pages.
  absl::Status Stream(const Object& object, std::uint64_t offset, std::size_t size,
                      Destination& destination, const std::stop_token& stop) override {
    destination.ForbidHedging();
    return Origin::Stream(object, offset, size, destination, stop);
  }

  absl::Status Read(const Object& object, std::uint64_t offset, std::span<char> out,
                    std::stop_token stop) override {
    if (!Covers(object, offset, out.size())) {
      return Error(Code::kOutOfRange, "the range extends past the end of {}",
                   Quote(share_.PathOf(object.key)));
    }
    // Read into a separate buffer, because a call that timed out could write to `out` later.
    using Bytes = std::unique_ptr<char[]>;
    const auto read = [object, offset, size = out.size()](
                          PosixTree& tree, Progress& progress) -> absl::StatusOr<Bytes> {
      Bytes bytes = std::make_unique_for_overwrite<char[]>(size);
      RETURN_IF_ERROR(tree.Read(object, offset, {bytes.get(), size}, progress));
      return bytes;
    };
    ASSIGN_OR_RETURN(const Bytes bytes, share_.Call(object.key, stop, read));
    std::copy_n(bytes.get(), out.size(), out.data());
    return absl::OkStatus();
  }

  std::string Locate(std::string_view key) const override { return "file://" + share_.PathOf(key); }

  void SetCredentials(const Credentials& /*credentials*/) override {}

  Mutator* mutator() override { return mutator_.get(); }

 private:
  Share share_;
  Clock& clock_;
  const std::unique_ptr<Mutator> mutator_;
};

absl::StatusOr<std::unique_ptr<Origin>> MakePosixOrigin(const SourceUrl& source,
                                                        const OriginConfig& config,
                                                        const Credentials& /*credentials*/,
                                                        Clock& clock) {
  return OpenPosix(source, config, clock);
}

const OriginRegistration kPosixFactory(kFileScheme, MakePosixOrigin);

}  // namespace

absl::StatusOr<std::unique_ptr<Origin>> OpenPosix(const SourceUrl& source,
                                                  const OriginConfig& config, Clock& clock) {
  if (source.scheme != kFileScheme || !config.prefix.Covers(source)) {
    return Error(Code::kInvalidArgument, "{} is not a path under {}", source.ToString(),
                 config.prefix.ToString());
  }
  return std::make_unique<PosixOrigin>(source, config, clock);
}

}  // namespace warmset::origin
