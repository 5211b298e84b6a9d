#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/db/database.h"
#include "cache/index/node.h"

namespace warmset::index {

enum Table : Database::Table { kState, kFiles, kDirectories, kNames, kStale, kRetired };

// The index at one instant. It stays on its thread, and should be short-lived.
//
// Every row is checked as it is read, and every name against the row that it leads to. So damage
// gives DataLoss, never another file, nor a file that seems to be missing.
class Tree {
 public:
  // Return false to stop.
  template <typename T>
  using Visitor = std::function<bool(const T&)>;

  Tree(Database& database, Database::Transaction transaction)
      : database_(database), transaction_(std::move(transaction)) {}

  absl::StatusOr<State> GetState() const;

  // Retired nodes too. Nothing for a number that this index does not know.
  absl::StatusOr<std::optional<Node>> Get(Inode inode) const;

  absl::StatusOr<std::optional<Node>> Find(Inode directory, std::string_view name) const;

  // Like Find, but makes sure of a miss, which costs two more lookups.
  absl::StatusOr<std::optional<Node>> FindVerified(Inode directory, std::string_view name) const;

  // "train/0007.tar". The root's is empty.
  absl::StatusOr<std::string> PathOf(const Node& node) const;

  // Whether what the index has in this directory is all that is there.
  absl::StatusOr<bool> IsListed(Inode directory) const;

  // In the order of their names, from the first after `after`.
  absl::Status VisitChildren(Inode directory, std::string_view after,
                             const Visitor<Node>& visit) const;

  // Everything that has a name, by directory and name, from the first after `after`'s place.
  absl::Status VisitAll(const Node& after, const Visitor<Node>& visit) const;

  // The files that are neither retired nor links, in the order in which they were listed.
  absl::Status VisitFiles(Inode after, const Visitor<File>& visit) const;

  // The retired files whose cached data has not been released.
  absl::Status VisitRetired(Inode after, const Visitor<File>& visit) const;

  absl::StatusOr<std::vector<StaleName>> StaleNames(std::size_t most) const;

 protected:
  // For a number that another row gave us, and so must be there.
  absl::StatusOr<Node> Follow(Inode inode) const;

  Database& database_;
  Database::Transaction transaction_;

 private:
  absl::StatusOr<Node> FollowName(Database::Row row) const;
};

}  // namespace warmset::index
