#include "cache/origin/testing/mutator_conformance.h"

#include <catch2/catch.hpp>

#include "base/files.h"
#include "cache/origin/mutator.h"
#include "cache/origin/open.h"
#include "cache/origin/testing/calls.h"
#include "test/support.h"

namespace warmset::origin {
namespace {

using test::Ok;
using Strings = std::vector<std::string>;

constexpr bool kMayReplace = true;

class WritableSource {
 public:
  WritableSource(const SourceUrl& source, OriginConfig config, const Credentials& credentials) {
    config.writable = true;
    origin_ = Ok(Open(source, config, credentials, Clock::Real()));
  }

  Mutator* operator->() const { return origin_->mutator(); }

  Entry Put(const std::string& key, const std::string& bytes) {
    return Ok(PutIf(key, bytes, std::nullopt));
  }

  // Like the write path, it cleans up after a failure.
  absl::StatusOr<Entry> PutIf(const std::string& key, const std::string& bytes,
                              const Precondition& precondition) {
    Ok(ReplaceFile(staging_ / "file", bytes));
    const auto save_token = [this](const std::string& saved) {
      token = saved;
      return absl::OkStatus();
    };
    note_.clear();
    absl::StatusOr<Entry> entry =
        (*this)->Put({.key = key,
                      .file = std::make_shared<Fd>(Ok(OpenFile(staging_ / "file", O_RDONLY))),
                      .size = bytes.size(),
                      .access = Access{.mode = 0640},
                      .precondition = precondition,
                      .save_commit_token = save_token},
                     attempt);
    if (!entry.ok() && !note_.empty()) Ok((*this)->AbortUpload(key, Again()));
    return entry;
  }

  std::string Read(const Entry& entry) const {
    return Ok(ReadString(*origin_, entry.object, 0, entry.object.size));
  }
  Strings Keys(const std::string& directory) const {
    Strings keys = Ok(ListKeys(*origin_, {.directory = directory}));
    std::erase(keys, "/");
    return keys;
  }

  Attempt Again() const {
    return {.repeated = true, .note = note_, .save_note = attempt.save_note};
  }

  const Attempt attempt{.save_note = [this](const std::string& note) {
    note_ = note;
    return absl::OkStatus();
  }};
  std::string token;  // Of the last Put.

 private:
  const test::TempDir staging_;
  std::unique_ptr<Origin> origin_;
  std::string note_;
};

void CheckPreconditions(WritableSource& writable, std::size_t size) {
  const Attempt& attempt = writable.attempt;
  const std::string bytes = test::RandomBytes(size, 1);
  const Entry first = Ok(writable.PutIf("log", "first", kNoFile));
  CHECK(IsConflict(writable.PutIf("log", bytes, kNoFile).status()));
  const Entry second = Ok(writable.PutIf("log", bytes, first.object.version));
  const std::string token = writable.token;
  CHECK(IsConflict(writable.PutIf("log", bytes + "more", first.object.version).status()));
  CHECK((writable.Read(Ok(writable->InspectAgain("log", {}))) == bytes));

  // A writer whose reply was lost finds its own file. Once that has been replaced, it is never told
  // that its upload had no effect.
  const CommitOutcome outcome = Ok(writable->FindCommit(first.object, token, attempt));
  CHECK(outcome.kind == CommitOutcome::kApplied);
  CHECK(outcome.entry.object.version == second.object.version);
  const Entry third = Ok(writable.PutIf("log", "third", second.object.version));
  const CommitOutcome::Kind later = Ok(writable->FindCommit(first.object, token, attempt)).kind;
  CHECK((later == CommitOutcome::kSuperseded || later == CommitOutcome::kUnknown));

  writable.Put("other", "other");
  CHECK(ErrnoOf(writable->Rename("other", "log", !kMayReplace, attempt).status()) == EEXIST);
  Ok(writable->Remove("log", attempt));
  CHECK(IsConflict(writable.PutIf("log", bytes, third.object.version).status()));
  CHECK(writable.Read(Ok(writable->Rename("other", "log", !kMayReplace, attempt)).at(0).entry) ==
        "other");
  Attempt test;
  test.save_note = [&](const std::string& note) {
    test.note = note;
    return absl::OkStatus();
  };
  Ok(writable->HasAtomicPreconditions(ScratchName(1), test));
  if (!test.note.empty()) Ok(writable->AbortUpload(ScratchName(1), test));
  CHECK(writable.Keys("") == Strings{"log"});
  Ok(writable->Remove("log", attempt));
}

// There are more parts than one request can join.
void CheckJoinedParts(WritableSource& writable) {
  constexpr std::size_t kParts = 70;
  constexpr std::size_t kPartBytes = 10;
  const test::TempDir staging;
  const std::string bytes = test::RandomBytes(kParts * kPartBytes, 1);
  Ok(ReplaceFile(staging / "file", bytes));
  Upload upload{.key = "joined +&",
                .file = std::make_shared<Fd>(Ok(OpenFile(staging / "file", O_RDONLY))),
                .size = bytes.size(),
                .access = Access{.mode = 0640},
                .precondition = kNoFile};
  upload.multipart = Ok(writable->BeginMultipart(upload, writable.attempt));
  const Attempt begun = writable.Again();
  for (std::size_t index = 0; index < kParts; ++index)
    upload.parts.push_back(
        Ok(writable->PutPart(upload, index, {index * kPartBytes, kPartBytes}, {})));
  Ok(ReplaceFile(staging / "other", std::string(bytes.size(), 'x')));
  upload.file = std::make_shared<Fd>(Ok(OpenFile(staging / "other", O_RDONLY)));  // Never read.
  Ok(writable->Put(upload, writable.attempt));
  Ok(writable->AbortUpload(upload.key, begun));
  const Entry joined = Ok(writable->Inspect(upload.key, {}));
  CHECK((writable.Read(joined) == bytes));
  CHECK(joined.access == upload.access);
  CHECK(writable.Keys("") == Strings{upload.key});
  Ok(writable->Remove(upload.key, writable.attempt));
}

}  // namespace

void CheckMutatorConformance(const SourceUrl& source, const OriginConfig& config,
                             const Credentials& credentials) {
  WritableSource writable(source, config, credentials);
  const Attempt& attempt = writable.attempt;
  CHECK(writable.Keys("").empty());
  Ok(writable->MakeDirectory("a/", {.mode = 0755}, attempt));
  CHECK(Ok(writable->Inspect("a", {})).object.key == "a/");
  CHECK(absl::IsNotFound(writable->Inspect("a/b", {}).status()));

  // Reads and listings use the version that a change returns.
  const std::string name = "a/x +%41&=数";
  for (const std::size_t size : {0, 17 << 20, 5}) {
    const std::string bytes = test::RandomBytes(size, size);
    const Entry put = writable.Put(name, bytes);
    CHECK((writable.Read(put) == bytes));
    CHECK(Ok(writable->Inspect(name, {})).object.version == put.object.version);
  }
  const Entry put = writable.Put(name, "bytes");
  const Changed retimed = Ok(
      writable->SetAttributes(name, {.modified = absl::FromUnixSeconds(1'000'000'000)}, attempt));
  CHECK(retimed.old_version == put.object.version);
  CHECK(writable.Read(retimed.entry) == "bytes");
  CHECK(Ok(writable->Inspect(name, {})).modified == absl::FromUnixSeconds(1'000'000'000));

  const AttributeChange attributes{
      .known = put.object, .mode = 0600, .modified = absl::FromUnixSeconds(1'000'000'000)};
  const Changed repeated = Ok(writable->SetAttributes(
      name, attributes, {.repeated = true, .save_note = attempt.save_note}));
  CHECK(repeated.old_version == put.object.version);

  // A retried rename does nothing more, even if the source name exists again.
  writable.Put("a/y", "in the way");
  const Changed moved = Ok(writable->Rename(name, "a/y", kMayReplace, attempt)).at(0);
  const Attempt retry = writable.Again();
  CHECK(moved.old_version == repeated.entry.object.version);
  CHECK(writable.Keys("a/") == Strings{"a/y"});
  writable.Put(name, "a new file");
  CHECK(writable.Read(Ok(writable->Rename(name, "a/y", kMayReplace, retry)).at(0).entry) ==
        "bytes");
  CHECK(writable.Keys("a/") == Strings{name, "a/y"});
  CHECK(ErrnoOf(writable->Rename("a/none", "a/y", kMayReplace, attempt).status()) == ENOENT);

  // A rename that was interrupted before it became visible is not resumed by a late attempt, which
  // could overwrite newer data.
  Attempt interrupted;
  interrupted.save_note = [&](const std::string& note) {
    interrupted.note = note;
    return absl::CancelledError("the node is lost");
  };
  CHECK(
      absl::IsCancelled(writable->Rename(name, "a/y", kMayReplace, Attempt(interrupted)).status()));
  interrupted.repeated = interrupted.recovering = true;
  CHECK(ErrnoOf(writable->Rename(name, "a/y", kMayReplace, interrupted).status()) == ECANCELED);

  Ok(writable->MakeDirectory("a/empty/", {.mode = 0755}, attempt));
  Ok(writable->Rename("a/", "b/", kMayReplace, attempt));
  CHECK(writable.Keys("") == Strings{"b/"});
  CHECK(writable.Read(Ok(writable->Inspect("b/y", {}))) == "bytes");
  CHECK(ErrnoOf(writable->Remove("b/", attempt)) == ENOTEMPTY);
  for (const std::string& key : writable.Keys("b/")) Ok(writable->Remove(key, attempt));
  Ok(writable->Remove("b/y", attempt));
  CHECK(writable.Keys("") == Strings{"b/"});
  Ok(writable->Remove("b/", attempt));
  CHECK(writable.Keys("").empty());

  for (const std::size_t size : {5, 17 << 20}) CheckPreconditions(writable, size);
  if (writable->FeaturesOf("").joins_files) CheckJoinedParts(writable);
}

}  // namespace warmset::origin
