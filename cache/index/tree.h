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

// A snapshot of the index. Use it only on the thread that created it, and keep it short-lived.
//
// Every row is checksummed as it is read, and every name is checked against the row that it points
// to. Damage therefore returns DataLoss, never the wrong file or a false "not found".
class Tree {
 public:
  // Return false to stop.
  template <typename T>
  using Visitor = std::function<bool(const T&)>;

  Tree(Database& database, Database::Transaction transaction)
      : database_(database), transaction_(std::move(transaction)) {}

  absl::StatusOr<State> GetState() const;

  // Also finds retired nodes. Returns nullopt for an inode that is not in this index.
  absl::StatusOr<std::optional<Node>> Get(Inode inode) const;

  absl::StatusOr<std::optional<Node>> Find(Inode directory, std::string_view name) const;

  // Like Find, but verifies that a miss is not caused by damage, which costs two more lookups.
  absl::StatusOr<std::optional<Node>> FindVerified(Inode directory, std::string_view name) const;

  // Returns a path such as "train/0007.tar". The root's path is empty.
  absl::StatusOr<std::string> PathOf(const Node& node) const;

  // Whether the index has the complete contents of this directory.
  absl::StatusOr<bool> IsListed(Inode directory) const;

  // Visits the children in name order, starting after the name `after`.
  absl::Status VisitChildren(Inode directory, std::string_view after,
                             const Visitor<Node>& visit) const;

  // Visits all linked nodes, ordered by parent inode and name, starting after `after`.
  absl::Status VisitAll(const Node& after, const Visitor<Node>& visit) const;

  // Visits the files that are neither retired nor links, in the order in which they were listed.
  absl::Status VisitFiles(Inode after, const Visitor<File>& visit) const;

  // Visits the retired files whose cached data has not been released.
  absl::Status VisitRetired(Inode after, const Visitor<File>& visit) const;

  absl::StatusOr<std::vector<StaleName>> StaleNames(std::size_t max_names) const;
  absl::StatusOr<bool> IsStale(Inode directory, const std::string& name) const;

 protected:
  // Like Get, for an inode that another row refers to. If it is missing, the index is damaged.
  absl::StatusOr<Node> GetRequired(Inode inode) const;

  Database& database_;
  Database::Transaction transaction_;

 private:
  absl::StatusOr<Node> ResolveName(Database::Row row) const;
};

}  // namespace warmset::index
