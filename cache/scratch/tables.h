#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/db/database.h"
#include "cache/index/node.h"

namespace warmset::scratch {

using index::Inode;

// A layer numbers its own inodes and its entries below those of the index's files, and above the
// root and the cookies of "." and "..".
inline constexpr std::uint64_t kFirstSerial = 3;
constexpr bool IsLayerSerial(std::uint64_t number) {
  return number >= kFirstSerial && number < (std::uint64_t{1} << index::kSerialBits);
}

// An inode that the layer has made, or has taken over from the volume under the same number.
struct Node {
  Inode inode = 0;
  mode_t mode = 0;  // With the file's type.
  uid_t uid = 0;
  gid_t gid = 0;
  std::uint32_t links = 0;  // The entries that name it. With none it is an orphan.
  absl::Time modified;      // Unused for a regular file: its data file has the time.
  absl::Time changed;
  Inode parent = 0;  // Directories only.
  std::string link_target;
};

// A name in a directory. It takes the place of the same name in the volume.
struct Entry {
  std::string name;
  Inode inode = 0;  // 0 for a whiteout, which only hides the volume's name.
  // The volume has had this name, so removing the entry must leave a whiteout.
  bool hides = false;
  std::uint64_t serial = 0;  // Its position in the directory, and its cookie.
};

// One transaction on a layer's database. Use it only on the thread that created it.
class Tables {
 public:
  // A commit survives a crash of the process. After a crash of the machine the mount is gone, and
  // the layer is never opened again.
  static absl::StatusOr<std::unique_ptr<Database>> OpenDatabase(const std::string& directory);

  // Without a transaction, the tables are empty and cannot be changed.
  Tables() = default;
  explicit Tables(Database::Transaction transaction) : transaction_(std::move(transaction)) {}

  absl::StatusOr<std::optional<Node>> GetNode(Inode inode) const;
  absl::StatusOr<std::optional<Entry>> FindEntry(Inode directory, std::string_view name) const;
  absl::StatusOr<std::vector<Inode>> Orphans() const;
  // The number of entries that are not whiteouts.
  absl::StatusOr<std::uint64_t> CountNames() const;

  // Visits the entries whose serial is above `after`, in that order, until `visit` returns false.
  absl::Status VisitEntries(Inode directory, std::uint64_t after,
                            const std::function<absl::StatusOr<bool>(const Entry&)>& visit) const;

  absl::StatusOr<std::uint64_t> NewSerial();
  absl::Status PutNode(const Node& node);
  // Also deletes a directory's whiteouts.
  absl::Status DeleteNode(Inode inode);
  // Points the name at `inode`, or removes it if that is 0. An entry that exists keeps its serial,
  // and goes on hiding.
  absl::Status SetEntry(Inode directory, std::string_view name, Inode inode, bool hides);
  absl::Status Commit() { return transaction_->Commit(); }

 private:
  absl::StatusOr<std::optional<std::string_view>> Get(Database::Table table,
                                                      std::string_view key) const;
  absl::StatusOr<std::uint64_t> Counter(std::string_view name) const;
  absl::Status DeleteEntry(Inode directory, const Entry& entry);

  std::optional<Database::Transaction> transaction_;
};

}  // namespace warmset::scratch
