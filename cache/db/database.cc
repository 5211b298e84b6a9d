#include "cache/db/database.h"

#include <lmdb.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <array>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <span>
#include <thread>

#include "base/files.h"
#include "base/log.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cache/db/empty_database.h"

namespace warmset {

// The state of one transaction. A read transaction's LMDB handle stays in the slot and is reused by
// the next one, because creating a handle takes LMDB's lock and an allocation. Each slot has its
// own cache line, to avoid false sharing between readers.
struct alignas(64) Database::Slot {
  // Adds this slot to the thread's list of open transactions, which the fatal signal handler reads.
  void Enter() {
    outer = innermost;
    innermost = this;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  void Leave() {
    Slot** link = &innermost;
    while (*link != this) link = &(*link)->outer;
    *link = outer;
  }

  void DropSnapshot() {
    if (std::exchange(snapshot, std::nullopt)) mdb_txn_reset(handle);
  }

  bool is_writer() const { return this == database->slots_.data(); }
  MDB_dbi table(Table position) const { return database->tables_[position]; }

  static inline thread_local Slot* innermost = nullptr;

  Database* database = nullptr;
  MDB_txn* handle = nullptr;
  Slot* outer = nullptr;
  std::atomic<bool> taken = false;
  std::atomic<std::uint64_t> commits = 0;  // Writer slot: the number of commits so far.
  std::optional<std::uint64_t> snapshot;   // Reader slot: `commits` when its snapshot was taken.
};

namespace {

constexpr const char* kFormatFile = "format";
constexpr const char* kDamageMarkerFile = "damaged";
constexpr const char* kDataFile = "data.mdb";
constexpr const char* kLockFile = "lock.mdb";

constexpr std::size_t kSlots = 2048;  // If all slots are in use, a reader waits for one.
constexpr int kDamagedExitCode = 74;  // EX_IOERR

// The map reserves address space, not memory or disk. The maximum is ten times what an index of 100
// million files needs. Under TSan a program has far less address space.
#if defined(__SANITIZE_THREAD__)
#define WARMSET_TSAN
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define WARMSET_TSAN
#endif
#endif
#ifdef WARMSET_TSAN
constexpr std::size_t kMaxMapBytes = std::size_t{2} << 30;
#else
constexpr std::size_t kMaxMapBytes = std::size_t{256} << 30;
#endif

std::atomic<bool> exit_on_damage = false;
std::array<struct sigaction, NSIG> previous_handlers;

// The slot that this thread last released, which is likely to be free and in the CPU cache.
thread_local std::size_t last_reader_slot = 1;

MDB_val ToValue(std::string_view bytes) { return {bytes.size(), const_cast<char*>(bytes.data())}; }

std::string_view ToView(const MDB_val& value) {
  return {static_cast<const char*>(value.mv_data), value.mv_size};
}

bool IsKey(std::string_view key) { return !key.empty() && key.size() <= Database::kMaxKeyBytes; }

class Cursor {
 public:
  Cursor(MDB_txn* transaction, MDB_dbi table)
      : result_(mdb_cursor_open(transaction, table, &cursor_)) {}
  ~Cursor() { mdb_cursor_close(cursor_); }
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;

  void Seek(std::string_view key) {
    key_ = ToValue(key);
    Move(key.empty() ? MDB_FIRST : MDB_SET_RANGE);
  }

  void Move(MDB_cursor_op step) {
    if (error() == 0) result_ = mdb_cursor_get(cursor_, &key_, &value_, step);
  }

  std::optional<Database::Row> row() const {
    if (result_ != 0) return std::nullopt;
    return Database::Row{ToView(key_), ToView(value_)};
  }

  int error() const { return result_ == MDB_NOTFOUND ? 0 : result_; }

 private:
  MDB_cursor* cursor_ = nullptr;
  int result_;
  MDB_val key_{};
  MDB_val value_{};
};

// The second line is a checksum of the first, so that a flipped bit is not mistaken for a newer
// version.
std::string FormatText(std::string_view format, int version) {
  const std::string line = fmt::format("warmset {} {}\n", format, version);
  return line + ToHex(Sha256(line)) + "\n";
}

// Returns 0 if the format file is missing or corrupt.
absl::StatusOr<int> SavedVersion(const Database::Options& options) {
  const absl::StatusOr<std::string> text = ReadFile(options.directory + "/" + kFormatFile, 4096);
  if (absl::IsNotFound(text.status()) || absl::IsOutOfRange(text.status())) return 0;
  RETURN_IF_ERROR(text.status());
  const std::vector<std::string_view> words = Split(*text, " \n");
  int version = 0;
  if (words.size() > 2) std::from_chars(words[2].begin(), words[2].end(), version);
  return text->starts_with(FormatText(options.format, version)) ? version : 0;
}

// Returns kMaxMapBytes, or less if the process's address space is limited.
std::size_t MapBytes() {
  std::size_t bytes = kMaxMapBytes;
  for (; bytes > (16 << 20); bytes /= 2) {
    void* trial = mmap(nullptr, 4 * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (trial == MAP_FAILED) continue;
    munmap(trial, 4 * bytes);
    break;
  }
  return bytes;
}

bool IsNearlyFull(int fd) {
  struct statvfs space{};
  return fstatvfs(fd, &space) == 0 && space.f_bavail * space.f_frsize < (1 << 20);
}

}  // namespace

Database::Transaction::Transaction(Slot& slot) : slot_(&slot) { slot.Enter(); }

Database::Transaction::Transaction(Transaction&& other) noexcept
    : slot_(std::exchange(other.slot_, nullptr)) {}

Database::Transaction::~Transaction() { End(); }

void Database::Transaction::End() {
  if (slot_ == nullptr) return;
  Slot& slot = *std::exchange(slot_, nullptr);
  if (slot.is_writer()) {
    mdb_txn_abort(std::exchange(slot.handle, nullptr));
    slot.Leave();
    slot.database->writer_.unlock();
  } else {
    slot.Leave();
    last_reader_slot = &slot - slot.database->slots_.data();
    slot.taken.store(false, std::memory_order_release);
  }
}

absl::StatusOr<std::optional<std::string_view>> Database::Transaction::Get(
    Table table, std::string_view key) const {
  if (!IsKey(key)) return std::nullopt;
  MDB_val stored_key = ToValue(key);
  MDB_val value{};
  const int result = mdb_get(slot_->handle, slot_->table(table), &stored_key, &value);
  if (result == MDB_NOTFOUND) return std::nullopt;
  RETURN_IF_ERROR(slot_->database->Check(result, "read"));
  return ToView(value);
}

absl::StatusOr<std::optional<Database::Row>> Database::Transaction::AtOrAfter(
    Table table, std::string_view key) const {
  Cursor cursor(slot_->handle, slot_->table(table));
  cursor.Seek(key);
  RETURN_IF_ERROR(slot_->database->Check(cursor.error(), "read"));
  return cursor.row();
}

absl::StatusOr<std::optional<Database::Row>> Database::Transaction::Before(
    Table table, std::string_view key) const {
  Cursor cursor(slot_->handle, slot_->table(table));
  cursor.Seek(key);
  cursor.Move(cursor.row() ? MDB_PREV : MDB_LAST);
  RETURN_IF_ERROR(slot_->database->Check(cursor.error(), "read"));
  return cursor.row();
}

absl::Status Database::Transaction::Scan(
    Table table, std::string_view key,
    const std::function<absl::StatusOr<bool>(Row)>& visit) const {
  Cursor cursor(slot_->handle, slot_->table(table));
  for (cursor.Seek(key); cursor.row(); cursor.Move(MDB_NEXT)) {
    ASSIGN_OR_RETURN(const bool more, visit(*cursor.row()));
    if (!more) break;
  }
  return slot_->database->Check(cursor.error(), "read");
}

absl::Status Database::Transaction::Put(Table table, std::string_view key, std::string_view value) {
  if (!IsKey(key)) {
    return Error(Code::kInvalidArgument, "a key has {} bytes, and must have 1 to {}", key.size(),
                 kMaxKeyBytes);
  }
  MDB_val stored_key = ToValue(key);
  MDB_val stored_value = ToValue(value);
  return slot_->database->Check(
      mdb_put(slot_->handle, slot_->table(table), &stored_key, &stored_value, 0), "write");
}

absl::Status Database::Transaction::Delete(Table table, std::string_view key) {
  if (!IsKey(key)) return absl::OkStatus();
  MDB_val stored_key = ToValue(key);
  const int result = mdb_del(slot_->handle, slot_->table(table), &stored_key, nullptr);
  return slot_->database->Check(result == MDB_NOTFOUND ? 0 : result, "write");
}

absl::Status Database::Transaction::Commit() {
  Database& database = *slot_->database;
  const int result = slot_->is_writer() ? mdb_txn_commit(std::exchange(slot_->handle, nullptr)) : 0;
  ++slot_->commits;
  End();
  return database.Check(result, "write");
}

Database::Database(std::string path, Fd directory)
    : path_(std::move(path)), directory_(std::move(directory)), slots_(kSlots) {
  for (Slot& slot : slots_) slot.database = this;
}

Database::~Database() {
  for (const Slot& slot : slots_) mdb_txn_abort(slot.handle);
  mdb_env_close(environment_);
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const Options& options) {
  RETURN_IF_ERROR(MakeDirectories(options.directory));
  ASSIGN_OR_RETURN(Fd directory, OpenFile(options.directory, O_RDONLY | O_DIRECTORY));
  if (flock(directory.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return ErrnoError("lock {}", options.directory);
    return Error(Code::kUnavailable, Reason::kInUse, "{} is in use by another process",
                 options.directory);
  }
  ASSIGN_OR_RETURN(const int version, SavedVersion(options));
  if (version > options.version) {
    return Error(Code::kFailedPrecondition, Reason::kNewerFormat,
                 "{} was written by a newer warmset ({} format {}; this release reads {}): "
                 "upgrade, or delete the directory",
                 options.directory, options.format, version, options.version);
  }

  std::unique_ptr<Database> database(new Database(options.directory, std::move(directory)));
  absl::Status status;
  if (version == options.version) status = database->Load(options, /*create=*/false);
  if (absl::IsDataLoss(status)) LogWarning("{}; starting it empty", Message(status));
  if (version != options.version || absl::IsDataLoss(status)) status = database->Create(options);
  RETURN_IF_ERROR(status);
  database->open_ = true;
  return database;
}

// The format file is removed first and written last, so a partly created database is never mistaken
// for a complete one.
absl::Status Database::Create(const Options& options) {
  created_ = true;
  mdb_env_close(std::exchange(environment_, nullptr));
  for (const char* name : {kFormatFile, kDataFile, kDamageMarkerFile}) {
    if (unlinkat(directory_.get(), name, 0) != 0 && errno != ENOENT) {
      return ErrnoError("remove {}/{}", path_, name);
    }
  }
  ASSIGN_OR_RETURN(const Fd data, OpenFile(path_ + "/" + kDataFile, O_WRONLY | O_CREAT));
  RETURN_IF_ERROR(Annotate(WriteAll(data.get(), EmptyDatabaseFile()), "cannot create {}", path_));
  RETURN_IF_ERROR(Load(options, /*create=*/true));
  return ReplaceFile(path_ + "/" + kFormatFile, FormatText(options.format, options.version));
}

absl::Status Database::Load(const Options& options, bool create) {
  tables_.assign(options.tables.size(), 0);
  slots_.front().Enter();  // A damaged file header can crash LMDB too.
  const absl::Status opened = OpenEnvironment(options.durable);
  slots_.front().Leave();
  RETURN_IF_ERROR(opened);
  MDB_stat statistics{};
  RETURN_IF_ERROR(Check(mdb_env_stat(environment_, &statistics), "open"));
  page_bytes_ = statistics.ms_psize;

  ASSIGN_OR_RETURN(Transaction transaction, Write());
  MDB_dbi* table = tables_.data();
  for (const char* name : options.tables) {
    RETURN_IF_ERROR(Check(
        mdb_dbi_open(transaction.slot_->handle, name, create ? MDB_CREATE : 0, table++), "open"));
  }
  return transaction.Commit();
}

absl::Status Database::OpenEnvironment(bool durable) {
  RETURN_IF_ERROR(Check(mdb_env_create(&environment_), "open"));
  RETURN_IF_ERROR(Check(mdb_env_set_maxdbs(environment_, tables_.size()), "open"));
  RETURN_IF_ERROR(Check(mdb_env_set_maxreaders(environment_, kSlots), "open"));
  RETURN_IF_ERROR(Check(mdb_env_set_mapsize(environment_, MapBytes()), "open"));

  // Every read writes to LMDB's reader table, which is a memory-mapped lock file. On disk, that
  // file would stall readers when the disk stalls, raise SIGBUS when the disk is full, and keep a
  // killed process's locks. No other process shares the table, so a symlink points LMDB to a memfd
  // instead.
  const Fd readers(memfd_create("lmdb-readers", MFD_CLOEXEC));
  if (!readers.valid()) return ErrnoError("create the LMDB reader table for {}", path_);
  unlinkat(directory_.get(), kLockFile, 0);
  const std::string target = fmt::format("/proc/self/fd/{}", readers.get());
  if (symlinkat(target.c_str(), directory_.get(), kLockFile) != 0) {
    return ErrnoError("write to {}", path_);
  }
  const int result =
      mdb_env_open(environment_, path_.c_str(), MDB_NOTLS | (durable ? 0 : MDB_NOSYNC), 0600);
  unlinkat(directory_.get(), kLockFile, 0);
  // MapBytes just checked the address space, so ENOMEM or EINVAL means that the header is damaged.
  return Check(result == ENOMEM || result == EINVAL ? MDB_INVALID : result, "open");
}

absl::StatusOr<Database::Transaction> Database::Read() {
  Slot& slot = TakeReader();
  Transaction transaction(slot);
  // Keep the slot's snapshot if nothing was committed since it was taken. A renewed handle has to
  // find each table again, which doubles the cost of a lookup.
  const std::uint64_t commits = slots_.front().commits.load(std::memory_order_acquire);
  if (slot.snapshot == commits) return transaction;
  slot.DropSnapshot();
  RETURN_IF_ERROR(Check(slot.handle != nullptr
                            ? mdb_txn_renew(slot.handle)
                            : mdb_txn_begin(environment_, nullptr, MDB_RDONLY, &slot.handle),
                        "read"));
  slot.snapshot = commits;
  return transaction;
}

Database::Slot& Database::TakeReader() {
  for (std::size_t position = last_reader_slot;; ++position) {
    if (position == kSlots) {
      position = 1;
      std::this_thread::yield();
    }
    Slot& slot = slots_[position];
    if (!slot.taken.load(std::memory_order_relaxed) &&
        !slot.taken.exchange(true, std::memory_order_acquire)) {
      return slot;
    }
  }
}

absl::StatusOr<Database::Transaction> Database::Write() {
  writer_.lock();
  Transaction transaction(slots_.front());
  // Drop the snapshots of idle readers, which would stop LMDB from reusing old pages.
  for (Slot& slot : std::span(slots_).subspan(1)) {
    if (slot.taken.exchange(true, std::memory_order_acquire)) continue;
    slot.DropSnapshot();
    slot.taken.store(false, std::memory_order_release);
  }
  RETURN_IF_ERROR(Check(mdb_txn_begin(environment_, nullptr, 0, &slots_.front().handle), "write"));
  return transaction;
}

absl::Status Database::Check(int result, std::string_view action) {
  if (result == 0) [[likely]] {
    return absl::OkStatus();
  }
  if (result == MDB_MAP_FULL || result == MDB_TXN_FULL) {
    return Error(Code::kResourceExhausted, "cannot {} {}: {}", action, path_, mdb_strerror(result));
  }
  // Given how LMDB is called here, its other error codes mean corrupt pages, or a header that could
  // not be written.
  if (result < 0) return MarkDamaged(mdb_strerror(result));
  // LMDB reports a short write as EIO.
  errno = result == EIO && IsNearlyFull(directory_.get()) ? ENOSPC : result;
  return ErrnoError("{} {}", action, path_);
}

absl::Status Database::MarkDamaged(std::string_view what) {
  absl::Status status = Error(Code::kDataLoss, "{} is damaged: {}", path_, what);
  if (!open_) return status;  // Open recreates the database itself.
  const bool marked = WriteDamageMarker();
  if (!damaged_.exchange(true)) LogWarning("{}; it will be rebuilt", Message(status));
  // Exit only if the marker was written. Otherwise the next process would hit the same damage and
  // exit too.
  if (marked && exit_on_damage) _exit(kDamagedExitCode);
  return status;
}

// Renaming needs no space, so it works on a full disk.
bool Database::WriteDamageMarker() const {
  return renameat(directory_.get(), kFormatFile, directory_.get(), kDamageMarkerFile) == 0 ||
         errno == ENOENT;
}

std::uint64_t Database::FileBytes() const {
  int fd = -1;
  struct stat file{};
  if (mdb_env_get_fd(environment_, &fd) != 0 || fstat(fd, &file) != 0) return 0;
  return file.st_size;
}

void Database::ExitOnDamage() {
  if (exit_on_damage.exchange(true)) return;
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  action.sa_sigaction = [](int signal, siginfo_t* cause, void*) {
    const bool from_other_process = cause->si_code <= 0 && cause->si_pid != getpid();
    for (const Slot* slot = Slot::innermost; slot && !from_other_process; slot = slot->outer) {
      slot->database->WriteDamageMarker();
    }
    sigaction(signal, &previous_handlers[signal], nullptr);
    if (cause->si_code <= 0) raise(signal);  // A hardware fault recurs when the handler returns.
  };
  for (const int signal : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE}) {
    sigaction(signal, &action, &previous_handlers[signal]);
  }
}

}  // namespace warmset
