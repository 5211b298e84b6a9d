#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/status.h"

struct MDB_env;

namespace warmset {

// Sorted key-value tables in one LMDB file. Safe to call from many threads; readers never wait for
// the writer.
//
// Everything stored in a Database can be rebuilt, so a damaged one is discarded. LMDB has no
// checksums, and can crash on a damaged page. Damage is therefore detected in three ways: LMDB
// reports it, a caller calls MarkDamaged, or a fatal signal arrives inside a transaction. Each
// leaves a marker file in the directory, and the next Open starts empty.
class Database {
  struct Slot;

 public:
  static constexpr std::size_t kMaxKeyBytes = 511;  // Keys must not be empty.

  using Table = unsigned;  // A position in Options::tables.

  struct Options {
    std::string directory;  // Used only by this database; created if missing.
    std::string format;     // What it holds, such as "index".
    int version = 1;        // The version of that format.
    std::initializer_list<const char*> tables;
    // If false, a commit survives a crash of the process, but one of the machine may damage the
    // file.
    bool durable = true;
  };

  struct Row {
    std::string_view key;
    std::string_view value;
  };

  // Returned views are valid until the transaction ends or next writes. A transaction must stay on
  // its thread, and should be short: pages are not reused while a reader might see them. A thread
  // may nest transactions, but at most one of them may write. After an error, destroy the
  // transaction.
  //   DataLoss: the database is damaged, and has been marked.
  //   ResourceExhausted: the disk is full.
  class Transaction {
   public:
    Transaction(Transaction&& other) noexcept;
    ~Transaction();  // Aborts uncommitted writes.

    absl::StatusOr<std::optional<std::string_view>> Get(Table table, std::string_view key) const;

    // The first row at or after `key`, and the last row before it.
    absl::StatusOr<std::optional<Row>> AtOrAfter(Table table, std::string_view key) const;
    absl::StatusOr<std::optional<Row>> Before(Table table, std::string_view key) const;

    // Visits the rows from `key` on, in order, for as long as `visit` returns true.
    absl::Status Scan(Table table, std::string_view key,
                      const std::function<absl::StatusOr<bool>(Row)>& visit) const;

    absl::Status Put(Table table, std::string_view key, std::string_view value);
    absl::Status Delete(Table table, std::string_view key);  // OK if it is not there.
    absl::Status Commit();                                   // See Options::durable.

   private:
    friend class Database;
    explicit Transaction(Slot& slot);
    void End();

    Slot* slot_;  // Null once it has ended.
  };

  // Opens the database, or creates an empty one if none is usable.
  //   IsNewerFormat: a newer release wrote it; nothing is modified.
  //   IsInUse: another process has it open.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const Options& options);
  ~Database();

  absl::StatusOr<Transaction> Read();
  absl::StatusOr<Transaction> Write();  // Blocks until the current write transaction ends.

  // Writes the damage marker, and returns DataLoss with `what` in the message.
  absl::Status MarkDamaged(std::string_view what);

  // Whether Open found nothing usable, and so started empty.
  bool created() const { return created_; }

  // Whether the database has been marked as damaged since Open.
  bool damaged() const { return damaged_; }

  // The size of the file, which never shrinks.
  std::uint64_t FileBytes() const;

  // The unit in which the file is written. The first release let it follow the machine's page size.
  std::uint64_t PageBytes() const { return page_bytes_; }

  // For a process that is restarted when it dies. After this call, marking any database as damaged
  // exits the process, and a fatal signal inside a transaction marks that transaction's database.
  // Call this before Open, which can itself hit the damage.
  static void ExitOnDamage();

 private:
  Database(std::string path, Fd directory);

  absl::Status Create(const Options& options);
  absl::Status Load(const Options& options, bool create);
  absl::Status OpenEnvironment(bool durable);
  absl::Status Check(int result, std::string_view action);
  Slot& TakeReader();
  bool WriteDamageMarker() const;  // Async-signal-safe.

  const std::string path_;
  const Fd directory_;  // Holds the lock.
  MDB_env* environment_ = nullptr;
  std::vector<unsigned> tables_;
  std::uint64_t page_bytes_ = 0;
  bool open_ = false;
  bool created_ = false;
  std::atomic<bool> damaged_ = false;

  std::vector<Slot> slots_;  // The first is the writer's.
  std::mutex writer_;
};

// Another process has the database open.
inline bool IsInUse(const absl::Status& status) { return ReasonOf(status) == Reason::kInUse; }

}  // namespace warmset
