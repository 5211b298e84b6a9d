#include "cache/db/database.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include <catch2/catch.hpp>
#include <csignal>
#include <filesystem>
#include <future>

#include "base/bytes.h"
#include "base/files.h"
#include "test/support.h"

namespace warmset {
namespace {

using test::Ok;

absl::StatusOr<std::unique_ptr<Database>> Open(const test::TempDir& directory, int version = 2) {
  return Database::Open({directory.path(), "test", version, {"first", "second"}});
}

void Put(Database& database, std::string_view key, std::string_view value) {
  Database::Transaction transaction = Ok(database.Write());
  Ok(transaction.Put(0, key, value));
  Ok(transaction.Commit());
}

std::string Get(Database& database, std::string_view key) {
  return std::string(Ok(Ok(database.Read()).Get(0, key)).value_or("none"));
}

// Runs `work` in a child process that has called ExitOnDamage, and returns the wait status.
int InChild(const test::TempDir& directory, const std::function<void(Database&)>& work) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    for (const int signal : {SIGSEGV, SIGBUS, SIGABRT}) std::signal(signal, SIG_DFL);
    Database::ExitOnDamage();
    if (const auto database = Open(directory); database.ok()) work(**database);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

TEST_CASE("Encoded records round-trip, and a truncated one clears ok()", "[bytes]") {
  std::string record;
  AppendFixed32(record, 0x01020304);
  CHECK(record == "\1\2\3\4");
  AppendFixed64(record, UINT64_MAX - 1);
  for (const std::uint64_t value : {0UL, 127UL, 128UL, UINT64_MAX}) AppendVarint(record, value);
  AppendString(record, "text");

  for (std::size_t size = 0; size <= record.size(); ++size) {
    ByteReader reader(std::string_view(record).substr(0, size));
    const std::vector<std::uint64_t> numbers = {reader.Fixed32(), reader.Fixed64(),
                                                reader.Varint(),  reader.Varint(),
                                                reader.Varint(),  reader.Varint()};
    CHECK(reader.String() == (size == record.size() ? "text" : ""));
    CHECK(reader.ok() == (size == record.size()));
    if (!reader.ok()) continue;
    CHECK(numbers ==
          std::vector<std::uint64_t>{0x01020304, UINT64_MAX - 1, 0, 127, 128, UINT64_MAX});
  }
}

TEST_CASE("A new database has pages of 4 KiB, whatever the machine's are", "[database]") {
  const test::TempDir directory;
  Put(*Ok(Open(directory)), "key", "value");
  const auto database = Ok(Open(directory));
  CHECK(database->PageBytes() == 4096);
  CHECK(Get(*database, "key") == "value");
}

TEST_CASE("Rows are found by key and by order", "[database]") {
  const test::TempDir directory;
  const auto database = Ok(Open(directory));
  for (const char* key : {"b", "d", "f"}) Put(*database, key, "value");
  const Database::Transaction reader = Ok(database->Read());
  const auto key_of = [](const auto& row) { return Ok(row) ? Ok(row)->key : "none"; };

  CHECK(key_of(reader.AtOrAfter(0, "")) == "b");
  CHECK(key_of(reader.AtOrAfter(0, "d")) == "d");
  CHECK(key_of(reader.AtOrAfter(0, "g")) == "none");
  CHECK(key_of(reader.Before(0, "b")) == "none");
  CHECK(key_of(reader.Before(0, "d")) == "b");
  CHECK(key_of(reader.Before(0, "z")) == "f");
  CHECK(key_of(reader.Before(1, "z")) == "none");
  std::string seen;
  Ok(reader.Scan(0, "a", [&](Database::Row row) { return seen.append(row.key).size() < 2; }));
  CHECK(seen == "bd");
  CHECK(Get(*database, "") == "none");
  CHECK(absl::IsInvalidArgument(Ok(database->Write()).Put(0, std::string(512, 'k'), "")));
}

TEST_CASE("Only committed writes are visible, and only to later readers", "[database]") {
  const test::TempDir directory;
  const auto database = Ok(Open(directory));
  Ok(Ok(database->Write()).Put(0, "dropped", "value"));
  const Database::Transaction earlier = Ok(database->Read());
  Put(*database, "key", "value");
  CHECK_FALSE(Ok(earlier.Get(0, "key")));
  CHECK(Get(*database, "key") == "value");
  CHECK(Get(*database, "dropped") == "none");
}

TEST_CASE("Hundreds of short-lived threads read and write concurrently", "[database]") {
  const test::TempDir directory;
  const auto database = Ok(Open(directory));
  Put(*database, "key", "value");
  for (int wave = 0; wave < 3; ++wave) {
    std::vector<std::future<bool>> threads(200);
    for (std::size_t number = 0; number < threads.size(); ++number) {
      threads[number] = std::async(std::launch::async, [&, number] {
        const Database::Transaction outer = Ok(database->Read());
        if (number % 20 == 0) Put(*database, std::to_string(number), "value");
        return Get(*database, "key") == Ok(outer.Get(0, "key"));
      });
    }
    for (auto& thread : threads) REQUIRE(thread.get());
  }
}

TEST_CASE("Open keeps existing data, and refuses a database that is newer or in use",
          "[database]") {
  const test::TempDir directory;
  Put(*Ok(Open(directory)), "key", "value");
  CHECK(absl::IsFailedPrecondition(Open(directory, 1).status()));
  CHECK(IsNewerFormat(Open(directory, 1).status()));
  const auto database = Ok(Open(directory));
  CHECK(absl::IsUnavailable(Open(directory).status()));
  CHECK(IsInUse(Open(directory).status()));
  CHECK_FALSE(database->created());
  CHECK(Get(*database, "key") == "value");
}

TEST_CASE("Open starts empty when it finds nothing usable", "[database]") {
  const test::TempDir directory;
  Put(*Ok(Open(directory)), "key", "value");
  const std::string format = Ok(ReadFile(directory / "format"));
  int version = 2;
  SECTION("an older version") { version = 3; }
  SECTION("a flipped bit in the version") {
    Ok(ReplaceFile(directory / "format", std::string(format).replace(format.find('2'), 1, "3")));
  }
  SECTION("no format file") { Ok(RemoveTree(directory / "format")); }
  SECTION("no data file") { Ok(RemoveTree(directory / "data.mdb")); }
  SECTION("a random data file") {
    Ok(ReplaceFile(directory / "data.mdb", test::RandomBytes(20'000, 1)));
  }
  SECTION("a damage marker") {
    CHECK(absl::IsDataLoss(Ok(Open(directory))->MarkDamaged("planted")));
  }
  const auto database = Ok(Open(directory, version));
  CHECK(database->created());
  CHECK(Get(*database, "key") == "none");
}

TEST_CASE("A crash marks the database only if damage could have caused it", "[database]") {
  const test::TempDir directory;
  Put(*Ok(Open(directory)), "key", std::string(100'000, 'v'));
  struct Case {
    const char* description;
    std::function<void(Database&)> work;
    int status;
    bool marks;
  };
  const std::vector<Case> cases = {
      {"killed while reading and writing",
       [](Database& database) {
         const auto reader = database.Read();
         const auto writer = database.Write();
         raise(SIGKILL);
       },
       SIGKILL, false},
      {"aborted after a transaction",
       [](Database& database) {
         Get(database, "key");
         abort();
       },
       SIGABRT, false},
      {"aborted inside one",
       [](Database& database) {
         const auto reader = database.Read();
         abort();
       },
       SIGABRT, true},
      {"damage found by the caller",
       [](Database& database) { database.MarkDamaged("planted").IgnoreError(); }, W_EXITCODE(74, 0),
       true},
      {"the file is truncated",
       [&](Database& database) {
         std::filesystem::resize_file(directory / "data.mdb", 8192);
         Get(database, "key");
       },
       SIGBUS, true},
  };
  const Case& row = cases.at(GENERATE(range(0, 5)));
  CAPTURE(row.description);
  CHECK((InChild(directory, row.work) & ~WCOREFLAG) == row.status);
  const auto database = Ok(Open(directory));
  CHECK(database->created() == row.marks);
  Put(*database, "other", "value");
  CHECK(Get(*database, "other") == "value");
}

}  // namespace
}  // namespace warmset
