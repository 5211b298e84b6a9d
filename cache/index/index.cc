#include "cache/index/index.h"

#include <random>

#include "absl/time/clock.h"
#include "base/text.h"
#include "cache/index/records.h"

namespace warmset::index {
namespace {

constexpr std::size_t kFilesPerWalkStep = 1024;
constexpr std::size_t kRowsPerPurgeStep = 20'000;

absl::Status StartEmpty(Database& database, bool mounted) {
  // The generation is random, because the generation of a lost index is unknown.
  std::random_device random;
  const std::uint64_t generation =
      std::uniform_int_distribution<std::uint64_t>(1, (kDirectoryBit >> kSerialBits) - 1)(random);

  ASSIGN_OR_RETURN(Database::Transaction transaction, database.Write());
  Editor editor(Tree(database, std::move(transaction)),
                {.generation = generation, .rebuilt = mounted}, absl::Now());
  RETURN_IF_ERROR(editor.Save({.inode = kRoot, .parent = kRoot, .modified = absl::Now()}));
  return editor.Commit();
}

absl::StatusOr<bool> IsBlank(Database& database) {
  ASSIGN_OR_RETURN(const Database::Transaction transaction, database.Read());
  ASSIGN_OR_RETURN(const auto first, transaction.AtOrAfter(kDirectories, EncodeNumber(0)));
  return !first.has_value();
}

// The position of a walk in one directory.
struct WalkCursor {
  Inode directory = kRoot;
  std::string path;
  std::string after;
};

// Returns a cursor for each directory on the way to `path`, from the directory `top` down.
absl::StatusOr<std::vector<WalkCursor>> Descend(const Tree& tree, std::string_view top,
                                                std::string_view path) {
  std::vector<WalkCursor> cursors;
  WalkCursor cursor;
  for (const std::string_view name : Split(path, "/")) {
    cursor.after = name;
    if (cursor.path.size() >= top.size()) cursors.push_back(cursor);
    ASSIGN_OR_RETURN(const std::optional<Node> child, tree.Find(cursor.directory, name));
    if (!child || !IsDirectory(child->inode)) break;
    cursor = {child->inode, cursor.path + child->name + '/'};
  }
  return cursors;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Index>> Index::Open(const std::string& directory, bool mounted) {
  ASSIGN_OR_RETURN(
      std::unique_ptr<Database> database,
      Database::Open({.directory = directory,
                      .format = "index",
                      .version = 1,
                      .tables = {"state", "files", "folders", "names", "stale", "retired"}}));
  ASSIGN_OR_RETURN(const bool blank, IsBlank(*database));
  if (blank) RETURN_IF_ERROR(StartEmpty(*database, mounted));
  std::unique_ptr<Index> index(new Index(directory, std::move(database)));
  const absl::StatusOr<State> state = index->GetState();  // Its next reader reports any damage.
  index->opened_for_rebuild_ = state.ok() && state->rebuilt;
  return index;
}

absl::StatusOr<Tree> Index::Read() {
  ASSIGN_OR_RETURN(Database::Transaction transaction, database_->Read());
  return Tree(*database_, std::move(transaction));
}

absl::Status Index::Edit(const std::function<absl::Status(Editor&)>& edit) {
  ASSIGN_OR_RETURN(Database::Transaction transaction, database_->Write());
  Tree tree(*database_, std::move(transaction));
  ASSIGN_OR_RETURN(State state, tree.GetState());
  Editor editor(std::move(tree), std::move(state), absl::Now(), skip_new_name_invalidation_);
  RETURN_IF_ERROR(edit(editor));
  return editor.Commit();
}

absl::StatusOr<State> Index::GetState() {
  ASSIGN_OR_RETURN(const Tree tree, Read());
  return tree.GetState();
}

absl::Status Index::PurgeRetired() {
  while (true) {
    {
      ASSIGN_OR_RETURN(const Database::Transaction transaction, database_->Read());
      ASSIGN_OR_RETURN(const auto first, transaction.AtOrAfter(kRetired, EncodeNumber(0)));
      if (!first) return absl::OkStatus();
    }
    RETURN_IF_ERROR(Edit([](Editor& editor) { return editor.PurgeRetired(kRowsPerPurgeStep); }));
  }
}

absl::Status Index::WalkFiles(const std::function<absl::Status(const File&)>& visit) {
  for (Inode last = 0;;) {
    std::vector<File> files;
    {
      ASSIGN_OR_RETURN(const Tree tree, Read());
      RETURN_IF_ERROR(tree.VisitFiles(last, [&](const File& file) {
        files.push_back(file);
        return files.size() < kFilesPerWalkStep;
      }));
    }
    if (files.empty()) return absl::OkStatus();
    for (const File& file : files) RETURN_IF_ERROR(visit(file));
    last = files.back().node.inode;
  }
}

absl::Status Index::WalkBelow(const std::string& directory, const std::string& after,
                              const std::function<absl::Status(const File&)>& visit) {
  std::vector<WalkCursor> cursors;
  {
    ASSIGN_OR_RETURN(const Tree tree, Read());
    ASSIGN_OR_RETURN(cursors, Descend(tree, directory, after.empty() ? directory : after));
  }
  while (!cursors.empty()) {
    std::vector<Node> children;  // Ends at the first directory.
    WalkCursor& cursor = cursors.back();
    {
      ASSIGN_OR_RETURN(const Tree tree, Read());
      RETURN_IF_ERROR(tree.VisitChildren(cursor.directory, cursor.after, [&](const Node& child) {
        children.push_back(child);
        return !IsDirectory(child.inode) && children.size() < kFilesPerWalkStep;
      }));
    }
    if (children.empty()) {
      cursors.pop_back();
      continue;
    }
    cursor.after = children.back().name;
    for (const Node& child : children) {
      if (IsDirectory(child.inode)) {
        cursors.push_back({child.inode, cursor.path + child.name + '/'});
      } else if (child.link_target.empty()) {
        RETURN_IF_ERROR(visit({child, cursor.path + child.name}));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace warmset::index
