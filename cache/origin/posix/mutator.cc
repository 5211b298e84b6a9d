#include "cache/origin/posix/mutator.h"

#include <unistd.h>

#include "cache/origin/posix/account.h"
#include "cache/origin/posix/changes.h"

namespace warmset::origin {
namespace {

// An fsync on a busy share takes far longer than a read.
constexpr absl::Duration kWriteStallLimit = absl::Minutes(2);

class PosixMutator : public Mutator {
 public:
  PosixMutator(std::shared_ptr<PosixTree> tree, const OriginConfig& config)
      : tree_(std::move(tree)),
        reader_(config.read_as ? Caller{config.read_as->uid, config.read_as->gid} : OwnAccount()),
        threads_(std::nullopt, kWriteStallLimit) {}

  absl::StatusOr<Entry> Inspect(const std::string& name, const std::stop_token& stop) override {
    return Call<Entry>(name, {.stop = stop},
                       [name](PosixChanges& changes) { return changes.Inspect(name); });
  }

  absl::Status CheckWritable(const std::string& key, const Attempt& attempt) override {
    return Do(key, attempt, &PosixChanges::CheckWritable);
  }

  // An earlier attempt that timed out may resume at any time. Its scratch file is removed first, so
  // it cannot replace anything.
  absl::StatusOr<Entry> Put(const Upload& upload, const Attempt& attempt) override {
    if (!attempt.note.empty()) RETURN_IF_ERROR(AbortUpload(upload.key, attempt));
    const std::string name = NewScratchName();
    RETURN_IF_ERROR(attempt.save_note(name));
    const auto write = [upload, name](PosixChanges& changes) {
      return changes.WriteScratch(upload, name);
    };
    ASSIGN_OR_RETURN(const PosixChanges::Scratch scratch,
                     Call<PosixChanges::Scratch>(upload.key, attempt, write));
    RETURN_IF_ERROR(upload.save_commit_token(scratch.token));
    return Call<Entry>(upload.key, attempt, [upload, scratch](PosixChanges& changes) {
      return changes.Commit(upload.key, scratch, upload.precondition);
    });
  }

  absl::StatusOr<CommitOutcome> FindCommit(const Object& base, const std::string& token,
                                           const Attempt& attempt) override {
    return Call<CommitOutcome>(base.key, attempt, [base, token](PosixChanges& changes) {
      return changes.FindCommit(base, token);
    });
  }

  absl::StatusOr<bool> HasAtomicPreconditions(const std::string& /*scratch_key*/,
                                              const Attempt& /*attempt*/) override {
    return has_locks_->load();
  }

  absl::Status AbortUpload(const std::string& key, const Attempt& attempt) override {
    return Remove(key.substr(0, key.rfind('/') + 1) + attempt.note, attempt);
  }

  absl::StatusOr<Entry> MakeDirectory(const std::string& key, const Access& access,
                                      const Attempt& attempt) override {
    return Call<Entry>(key, attempt,
                       [key, access, repeated = attempt.repeated](PosixChanges& changes) {
                         return changes.MakeDirectory(key, access.mode, repeated);
                       });
  }

  absl::StatusOr<Entry> MakeLink(const std::string& key, const std::string& target,
                                 const Attempt& attempt) override {
    return Call<Entry>(key, attempt,
                       [key, target, repeated = attempt.repeated](PosixChanges& changes) {
                         return changes.MakeLink(key, target, repeated);
                       });
  }

  absl::Status Remove(const std::string& key, const Attempt& attempt) override {
    return Do(key, attempt, &PosixChanges::Remove);
  }

  absl::StatusOr<std::vector<Changed>> Rename(const std::string& from, const std::string& to,
                                              bool may_replace, const Attempt& attempt) override {
    std::string identity = attempt.note;
    if (identity.empty()) {
      ASSIGN_OR_RETURN(identity, Call<std::string>(from, attempt, [from](PosixChanges& changes) {
                         return changes.Identify(from);
                       }));
      RETURN_IF_ERROR(attempt.save_note(identity));
    }
    return Call<std::vector<Changed>>(
        from, attempt,
        [from, to, may_replace, identity, recovering = attempt.recovering](PosixChanges& changes) {
          return changes.Rename(from, to, may_replace, identity, recovering);
        });
  }

  absl::StatusOr<Changed> SetAttributes(const std::string& key, const AttributeChange& attributes,
                                        const Attempt& attempt) override {
    return Call<Changed>(key, attempt,
                         [key, attributes, repeated = attempt.repeated](PosixChanges& changes) {
                           return changes.SetAttributes(key, attributes, repeated);
                         });
  }

 private:
  Caller WriterFor(const Caller& caller) const {
    if (caller.uid == 0) return reader_;
    return caller.uid == geteuid() ? OwnAccount() : caller;
  }

  // `work` must own all that it uses.
  template <typename T>
  absl::StatusOr<T> Call(const std::string& key, const Attempt& attempt,
                         std::function<absl::StatusOr<T>(PosixChanges&)> work) {
    return threads_.Run<T>(
        tree_->PathOf(key), attempt.stop,
        [tree = tree_, reader = reader_, writer = WriterFor(attempt.caller), has_locks = has_locks_,
         work = std::move(work)](PosixTree::Progress& progress) {
          PosixChanges changes(*tree, reader, writer, *has_locks, progress);
          return work(changes);
        });
  }

  absl::Status Do(const std::string& key, const Attempt& attempt,
                  absl::Status (PosixChanges::*work)(const std::string&)) {
    return Call<bool>(key, attempt,
                      [key, work](PosixChanges& changes) -> absl::StatusOr<bool> {
                        RETURN_IF_ERROR((changes.*work)(key));
                        return true;
                      })
        .status();
  }

  const std::shared_ptr<PosixTree> tree_;
  const Caller reader_;
  const std::shared_ptr<std::atomic<bool>> has_locks_ = std::make_shared<std::atomic<bool>>(true);
  ShareThreads threads_;
};

}  // namespace

std::unique_ptr<Mutator> MakePosixMutator(std::shared_ptr<PosixTree> tree,
                                          const OriginConfig& config) {
  return std::make_unique<PosixMutator>(std::move(tree), config);
}

}  // namespace warmset::origin
