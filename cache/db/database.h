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

// Sorted tables of bytes in one LMDB file. Safe to call from many threads; readers never wait.
//
// All that we keep in one can be made again, so a damaged database is thrown away. LMDB has no
// checksums, and follows a damaged page into a crash. So damage, whether LMDB reports it, a caller
// finds it or it raises a fatal signal inside a transaction, leaves a mark in the directory, and
// the next Open starts empty.
class Database {
  struct Slot;

 public:
  static constexpr std::size_t kMaxKeyBytes = 511;  // And a key is never empty.

  using Table = unsigned;  // A position in Options::tables.

  struct Options {
    std::string directory;  // For this database alone; made if it is missing.
    std::string format;     // What it holds, such as "index".
    int version = 1;        // Of that format.
    std::initializer_list<const char*> tables;
  };

  struct Row {
    std::string_view key;
    std::string_view value;
  };

  // Views into the database last until the transaction ends or next writes. A transaction stays on
  // its thread, and should be short: pages are not reused while a reader might see them. A thread
  // may nest transactions, but only one that writes. After an error, drop the transaction.
  //   DataLoss: the database is damaged, and has been marked.
  //   ResourceExhausted: the disk is full.
  class Transaction {
   public:
    Transaction(Transaction&& other) noexcept;
    ~Transaction();  // Drops what was not committed.

    absl::StatusOr<std::optional<std::string_view>> Get(Table table, std::string_view key) const;

    // The first row at or after `key`, and the last row before it.
    absl::StatusOr<std::optional<Row>> AtOrAfter(Table table, std::string_view key) const;
    absl::StatusOr<std::optional<Row>> Before(Table table, std::string_view key) const;

    // Visits the rows from `key` on, in order, for as long as `visit` returns true.
    absl::Status Scan(Table table, std::string_view key,
                      const std::function<absl::StatusOr<bool>(Row)>& visit) const;

    absl::Status Put(Table table, std::string_view key, std::string_view value);
    absl::Status Delete(Table table, std::string_view key);  // OK if it is not there.
    absl::Status Commit();                                   // Durable when it returns.

   private:
    friend class Database;
    explicit Transaction(Slot& slot);
    void End();

    Slot* slot_;  // Null once it has ended.
  };

  //   IsNewerFormat: a newer release wrote it; nothing is touched.
  //   IsInUse: another process has it open.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const Options& options);
  ~Database();

  absl::StatusOr<Transaction> Read();
  absl::StatusOr<Transaction> Write();  // Waits for the writer before it.

  // Leaves the mark, and returns DataLoss with `what` was wrong.
  absl::Status MarkDamaged(std::string_view what);

  // Whether Open found nothing usable, and so started empty.
  bool created() const { return created_; }

  // Whether it has been marked since Open.
  bool damaged() const { return damaged_; }

  // The size of the file, which never shrinks.
  std::uint64_t FileBytes() const;

  // For a process that is restarted when it dies: from now on, marking any database ends the
  // process, and a fatal signal inside a transaction marks that database.
  // Call it before Open, which may itself meet the damage.
  static void ExitOnDamage();

 private:
  Database(std::string path, Fd directory);

  absl::Status Create(const Options& options);
  absl::Status Load(const Options& options, bool create);
  absl::Status OpenEnvironment();
  absl::Status Check(int result, std::string_view action);
  Slot& TakeReader();
  bool LeaveMark() const;  // Async-signal-safe.

  const std::string path_;
  const Fd directory_;  // Holds the lock.
  MDB_env* environment_ = nullptr;
  std::vector<unsigned> tables_;
  bool open_ = false;
  bool created_ = false;
  std::atomic<bool> damaged_ = false;

  std::vector<Slot> slots_;  // The first is the writer's.
  std::mutex writer_;
};

// Another process has the database open.
inline bool IsInUse(const absl::Status& status) { return ReasonOf(status) == Reason::kInUse; }

}  // namespace warmset
