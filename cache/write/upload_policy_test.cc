#include "cache/write/upload_policy.h"

#include <catch2/catch.hpp>

#include "base/config/units.h"
#include "cache/write/recovery.h"
#include "cache/write/volume_index.h"

namespace warmset::writing {
namespace {

// An open file of 20 bytes, 10 of which the origin has as "v1".
StagedFile::State DirtyState(ChangeKind kind) {
  return {{.handles = {1}, .dirty = true, .base = {"a", "v1", 10}, .kind = kind, .sent_size = 10},
          20};
}

TEST_CASE("An open file is uploaded at its interval, and a closed one is retried with backoff") {
  StagedFile::State state = DirtyState(ChangeKind::kModify);
  const auto due = [&] { return UploadDue(state, absl::Seconds(30)) - state.attempted_at; };
  CHECK(due() == absl::Seconds(30));
  state.size = 1000 * kMiB;
  CHECK(due() == absl::Seconds(100));
  state.obstacle = Obstacle::kWriterKilled;
  CHECK(due() == absl::InfiniteDuration());
  state.handles.clear();
  CHECK(due() < absl::ZeroDuration());
  state.failures = 3;
  CHECK(due() == absl::Seconds(4));
  state.failures = 1000;
  CHECK(due() == absl::Seconds(30));
  state.dirty = false;
  CHECK(due() == absl::InfiniteDuration());
}

TEST_CASE("Only a whole file whose writer waits is uploaded with no precondition") {
  const ChangeKind kind = GENERATE(ChangeKind::kAppend, ChangeKind::kModify, ChangeKind::kReplace);
  const Waiting waiting = GENERATE(Waiting::kNobody, Waiting::kSync, Waiting::kWriter);
  StagedFile::State state = DirtyState(kind);
  const bool wins = kind == ChangeKind::kReplace && waiting == Waiting::kWriter;
  CHECK((PreconditionFor(state, waiting) == (wins ? origin::Precondition() : "v1")));
  state.exclusive = true;
  CHECK(PreconditionFor(state, waiting).has_value());
}

TEST_CASE("Only appends go on top of another version, and a removed file needs a waiting writer") {
  const origin::Entry file{{"a", "v2", 15}};
  const StagedFile::State append = DirtyState(ChangeKind::kAppend);
  CHECK(CanRebase(append, Waiting::kNobody, file));
  CHECK(CanRebase(append, Waiting::kWriter, std::nullopt));
  CHECK_FALSE(CanRebase(append, Waiting::kSync, std::nullopt));
  CHECK_FALSE(CanRebase(append, Waiting::kWriter, origin::Entry{{"a/"}}));
  CHECK_FALSE(CanRebase(DirtyState(ChangeKind::kModify), Waiting::kWriter, file));
  CHECK_FALSE(CanRebase(DirtyState(ChangeKind::kReplace), Waiting::kNobody, file));
}

TEST_CASE("Recovery keeps every unsent file, and trusts only those that cannot have holes") {
  const index::File indexed{{.size = 10, .version = "v1"}, "a"};
  const StagedFileRecord first_release{.filled = true, .dirty = true, .boot_id = "old"};
  const auto recover = [](const StagedFileRecord& record, const std::optional<index::File>& file) {
    return RecoverRecord(record, file, "inode-7", "new");
  };

  const StagedFileRecord upgraded = recover(first_release, indexed).value();
  CHECK(upgraded.base.key == "a");
  CHECK(upgraded.obstacle == Obstacle::kNone);
  CHECK((PreconditionFor(upgraded, Waiting::kWriter) == "v1"));

  const StagedFileRecord nameless = recover(first_release, std::nullopt).value();
  CHECK(nameless.base.key == "inode-7");
  CHECK(nameless.obstacle == Obstacle::kUnverified);

  CHECK(recover(upgraded, std::nullopt).value().obstacle == Obstacle::kNone);
  StagedFileRecord open = upgraded;
  open.handles = {1};
  CHECK(recover(open, indexed).value().obstacle == Obstacle::kUnverified);
  open.dirty = false;
  CHECK_FALSE(recover(open, indexed).has_value());
}

}  // namespace
}  // namespace warmset::writing
