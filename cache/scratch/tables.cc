#include "cache/scratch/tables.h"

#include "base/bytes.h"

namespace warmset::scratch {
namespace {

// docs/formats.md describes the rows.
enum Table : Database::Table { kCounters, kNodes, kOrphans, kEntries, kOrder };
constexpr int kLayerVersion = 1;
constexpr std::string_view kNextSerial = "serial";
constexpr std::string_view kNames = "names";

std::string Key(std::uint64_t number, std::string_view rest = "") {
  std::string key;
  AppendFixed64(key, number);
  return key.append(rest);
}

void AppendTime(std::string& out, absl::Time time) {
  const timespec parts = absl::ToTimespec(time);
  AppendFixed64(out, parts.tv_sec);
  AppendFixed32(out, parts.tv_nsec);
}

absl::Time ReadTime(ByteReader& in) {
  return absl::TimeFromTimespec(
      {.tv_sec = static_cast<time_t>(in.Fixed64()), .tv_nsec = in.Fixed32()});
}

}  // namespace

absl::StatusOr<std::unique_ptr<Database>> Tables::OpenDatabase(const std::string& directory) {
  return Database::Open({.directory = directory,
                         .format = "scratch",
                         .version = kLayerVersion,
                         .tables = {"counters", "nodes", "orphans", "entries", "order"},
                         .durable = false});
}

absl::StatusOr<std::optional<std::string_view>> Tables::Get(Database::Table table,
                                                            std::string_view key) const {
  if (!transaction_) return std::nullopt;
  return transaction_->Get(table, key);
}

absl::StatusOr<std::uint64_t> Tables::Counter(std::string_view name) const {
  ASSIGN_OR_RETURN(const std::optional<std::string_view> row, Get(kCounters, name));
  return ByteReader(row.value_or("")).Fixed64();
}

absl::StatusOr<std::uint64_t> Tables::CountNames() const { return Counter(kNames); }

absl::StatusOr<std::uint64_t> Tables::NewSerial() {
  ASSIGN_OR_RETURN(std::uint64_t serial, Counter(kNextSerial));
  if (serial == 0) serial = kFirstSerial;
  RETURN_IF_ERROR(transaction_->Put(kCounters, kNextSerial, Key(serial + 1)));
  return serial;
}

absl::StatusOr<std::optional<Node>> Tables::GetNode(Inode inode) const {
  ASSIGN_OR_RETURN(const std::optional<std::string_view> row, Get(kNodes, Key(inode)));
  if (!row) return std::nullopt;
  ByteReader in(*row);
  return Node{.inode = inode,
              .mode = in.Fixed32(),
              .uid = in.Fixed32(),
              .gid = in.Fixed32(),
              .links = in.Fixed32(),
              .modified = ReadTime(in),
              .changed = ReadTime(in),
              .parent = in.Fixed64(),
              .link_target = std::string(in.String())};
}

absl::Status Tables::PutNode(const Node& node) {
  std::string row;
  for (const std::uint32_t field : {node.mode, node.uid, node.gid, node.links})
    AppendFixed32(row, field);
  AppendTime(row, node.modified);
  AppendTime(row, node.changed);
  AppendFixed64(row, node.parent);
  AppendString(row, node.link_target);
  const std::string key = Key(node.inode);
  RETURN_IF_ERROR(transaction_->Put(kNodes, key, row));
  return node.links == 0 ? transaction_->Put(kOrphans, key, "")
                         : transaction_->Delete(kOrphans, key);
}

absl::Status Tables::DeleteNode(Inode inode) {
  std::vector<Entry> whiteouts;
  RETURN_IF_ERROR(VisitEntries(inode, 0, [&](const Entry& entry) {
    whiteouts.push_back(entry);
    return true;
  }));
  for (const Entry& whiteout : whiteouts) RETURN_IF_ERROR(DeleteEntry(inode, whiteout));
  RETURN_IF_ERROR(transaction_->Delete(kOrphans, Key(inode)));
  return transaction_->Delete(kNodes, Key(inode));
}

absl::StatusOr<std::vector<Inode>> Tables::Orphans() const {
  std::vector<Inode> orphans;
  if (!transaction_) return orphans;
  RETURN_IF_ERROR(transaction_->Scan(kOrphans, "", [&](Database::Row row) {
    orphans.push_back(ByteReader(row.key).Fixed64());
    return true;
  }));
  return orphans;
}

absl::StatusOr<std::optional<Entry>> Tables::FindEntry(Inode directory,
                                                       std::string_view name) const {
  ASSIGN_OR_RETURN(const std::optional<std::string_view> row, Get(kEntries, Key(directory, name)));
  if (!row) return std::nullopt;
  ByteReader in(*row);
  return Entry{.name = std::string(name),
               .inode = in.Fixed64(),
               .hides = in.Varint() != 0,
               .serial = in.Fixed64()};
}

absl::Status Tables::VisitEntries(
    Inode directory, std::uint64_t after,
    const std::function<absl::StatusOr<bool>(const Entry&)>& visit) const {
  if (!transaction_) return absl::OkStatus();
  const std::string prefix = Key(directory);
  return transaction_->Scan(
      kOrder, prefix + Key(after + 1), [&](Database::Row row) -> absl::StatusOr<bool> {
        if (!row.key.starts_with(prefix)) return false;
        ASSIGN_OR_RETURN(const std::optional<Entry> entry, FindEntry(directory, row.value));
        if (!entry) return absl::DataLossError("a scratch directory lists a name that it lacks");
        return visit(*entry);
      });
}

absl::Status Tables::SetEntry(Inode directory, std::string_view name, Inode inode, bool hides) {
  ASSIGN_OR_RETURN(const std::optional<Entry> old, FindEntry(directory, name));
  Entry entry = old.value_or(Entry{.name = std::string(name)});
  ASSIGN_OR_RETURN(const std::uint64_t names, CountNames());
  RETURN_IF_ERROR(transaction_->Put(
      kCounters, kNames, Key(names + (inode != 0 ? 1 : 0) - (entry.inode != 0 ? 1 : 0))));
  hides |= entry.hides;
  if (inode == 0 && !hides) return DeleteEntry(directory, entry);
  if (!old) {
    ASSIGN_OR_RETURN(entry.serial, NewSerial());
    RETURN_IF_ERROR(transaction_->Put(kOrder, Key(directory, Key(entry.serial)), name));
  }
  std::string row = Key(inode);
  AppendVarint(row, hides ? 1 : 0);
  AppendFixed64(row, entry.serial);
  return transaction_->Put(kEntries, Key(directory, name), row);
}

absl::Status Tables::DeleteEntry(Inode directory, const Entry& entry) {
  RETURN_IF_ERROR(transaction_->Delete(kOrder, Key(directory, Key(entry.serial))));
  return transaction_->Delete(kEntries, Key(directory, entry.name));
}

}  // namespace warmset::scratch
