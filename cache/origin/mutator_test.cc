// What every kind of Mutator must do, against real servers.

#include "cache/origin/mutator.h"

#include <catch2/catch.hpp>

#include "base/files.h"
#include "cache/origin/hdfs/testing/test_hdfs.h"
#include "cache/origin/open.h"
#include "cache/origin/s3/testing/server.h"
#include "cache/origin/testing/calls.h"

namespace warmset::origin {
namespace {

using test::Ok;
using Strings = std::vector<std::string>;

class Subject {
 public:
  Subject(const SourceUrl& source, OriginConfig config, const Credentials& credentials) {
    config.writable = true;
    origin_ = Ok(Open(source, config, credentials, Clock::Real()));
  }

  Mutator* operator->() const { return origin_->mutator(); }

  Entry Put(const std::string& key, const std::string& bytes) {
    Ok(ReplaceFile(staging_ / "file", bytes));
    const auto file = std::make_shared<Fd>(Ok(OpenFile(staging_ / "file", O_RDONLY)));
    return Ok((*this)->Put({key, file, bytes.size(), Access{.mode = 0640}}, attempt));
  }

  std::string Read(const Entry& entry) const {
    return Ok(ReadString(*origin_, entry.object, 0, entry.object.size));
  }
  Strings Keys(const std::string& directory) const {
    Strings keys = Ok(ListKeys(*origin_, {.directory = directory}));
    std::erase(keys, "/");
    return keys;
  }

  Attempt Again() const { return {.again = true, .note = note_, .remember = attempt.remember}; }

  const Attempt attempt{.remember = [this](const std::string& note) {
    note_ = note;
    return absl::OkStatus();
  }};

 private:
  const test::TempDir staging_;
  std::unique_ptr<Origin> origin_;
  std::string note_;
};

void CheckChanges(Subject subject) {
  const Attempt& attempt = subject.attempt;
  CHECK(subject.Keys("").empty());
  Ok(subject->MakeDirectory("a/", {.mode = 0755}, attempt));
  CHECK(Ok(subject->Inspect("a", {})).object.key == "a/");
  CHECK(absl::IsNotFound(subject->Inspect("a/b", {}).status()));

  // The version that a change returns is the one that reads and listings go by.
  const std::string name = "a/x +%41&=数";
  for (const std::size_t size : {0, 17 << 20, 5}) {
    const std::string bytes = test::RandomBytes(size, size);
    const Entry put = subject.Put(name, bytes);
    CHECK((subject.Read(put) == bytes));
    CHECK(Ok(subject->Inspect(name, {})).object.version == put.object.version);
  }
  const Entry put = subject.Put(name, "bytes");
  const Changed dated =
      Ok(subject->Revise(name, {.modified = absl::FromUnixSeconds(1'000'000'000)}, attempt));
  CHECK(dated.was == put.object.version);
  CHECK(subject.Read(dated.entry) == "bytes");
  CHECK(Ok(subject->Inspect(name, {})).modified == absl::FromUnixSeconds(1'000'000'000));

  const Revision revision{
      .known = put.object, .mode = 0600, .modified = absl::FromUnixSeconds(1'000'000'000)};
  const Changed repeated =
      Ok(subject->Revise(name, revision, {.again = true, .remember = attempt.remember}));
  CHECK(repeated.was == put.object.version);

  // A rename that is tried again does nothing more, even if its source is back.
  subject.Put("a/y", "in the way");
  const Changed moved = Ok(subject->Rename(name, "a/y", attempt)).at(0);
  const Attempt again = subject.Again();
  CHECK(moved.was == repeated.entry.object.version);
  CHECK(subject.Keys("a/") == Strings{"a/y"});
  subject.Put(name, "a newcomer");
  CHECK(subject.Read(Ok(subject->Rename(name, "a/y", again)).at(0).entry) == "bytes");
  CHECK(subject.Keys("a/") == Strings{name, "a/y"});
  CHECK(ErrnoOf(subject->Rename("a/none", "a/y", attempt).status()) == ENOENT);

  // One that was cut off before it showed is not taken up later, over what has been written since.
  Attempt cut_off;
  cut_off.remember = [&](const std::string& note) {
    cut_off.note = note;
    return absl::CancelledError("the node is lost");
  };
  CHECK(absl::IsCancelled(subject->Rename(name, "a/y", Attempt(cut_off)).status()));
  cut_off.again = cut_off.late = true;
  CHECK(ErrnoOf(subject->Rename(name, "a/y", cut_off).status()) == ECANCELED);

  Ok(subject->MakeDirectory("a/empty/", {.mode = 0755}, attempt));
  Ok(subject->Rename("a/", "b/", attempt));
  CHECK(subject.Keys("") == Strings{"b/"});
  CHECK(subject.Read(Ok(subject->Inspect("b/y", {}))) == "bytes");
  CHECK(ErrnoOf(subject->Remove("b/", attempt)) == ENOTEMPTY);
  for (const std::string& key : subject.Keys("b/")) Ok(subject->Remove(key, attempt));
  Ok(subject->Remove("b/y", attempt));
  CHECK(subject.Keys("") == Strings{"b/"});
  Ok(subject->Remove("b/", attempt));
  CHECK(subject.Keys("").empty());
}

void CheckBucket(S3Server& server) {
  CheckChanges({{"s3", server.NewBucket(), "out"}, server.config(), server.credentials()});
}

TEST_CASE("MinIO can be changed, over TLS", "[real]") { CheckBucket(Minio::Shared()); }

TEST_CASE("SeaweedFS can be changed", "[real]") { CheckBucket(SeaweedFs::Shared()); }

TEST_CASE("HDFS can be changed, with Kerberos", "[real]") {
  TestHdfs& hdfs = TestHdfs::Secured();
  const SourceUrl source = hdfs.NewSource();
  hdfs.Command({"put", test::TempDir().path(), "/" + source.path});
  hdfs.Command({"reserve", "/" + source.path, "writer"});
  CheckChanges({source, hdfs.config(), hdfs.AddPrincipal("writer")});
}

TEST_CASE("A share can be changed") {
  const test::TempDir directory;
  CheckChanges(
      {Ok(SourceUrl::Parse("file://" + directory.path())), {.prefix = {.scheme = "file"}}, {}});
}

}  // namespace
}  // namespace warmset::origin
