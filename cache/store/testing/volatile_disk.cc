#include "cache/store/testing/volatile_disk.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/files.h"
#include "test/support.h"

namespace warmset::store {
namespace {

using test::Ok;

constexpr std::size_t kSectorBytes = 512;

std::string PathOf(int fd) { return fmt::format("/proc/self/fd/{}", fd); }

}  // namespace

VolatileDisk::VolatileDisk(std::string root, std::uint64_t fatal_call, std::uint64_t seed)
    : root_(std::move(root)), calls_left_(fatal_call), random_(seed) {
  Save(Track(root_), /*recursively=*/true);
}

ino_t VolatileDisk::Track(const std::string& path) {
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) Ok(ErrnoError("examine {}", path));
  if (!nodes_.contains(file.st_ino)) {
    nodes_[file.st_ino] = {.handle = Ok(OpenFile(path, O_RDONLY)),
                           .is_directory = S_ISDIR(file.st_mode)};
  }
  return file.st_ino;
}

std::map<std::string, ino_t> VolatileDisk::NamesNow(const Node& directory) {
  const std::string path = PathOf(directory.handle.get());
  std::map<std::string, ino_t> names;
  for (const std::string& name : Ok(ListDirectory(path))) {
    // lock.mdb is a link to another file system, and exists only while the map is being opened.
    if (name != "lock.mdb") names[name] = Track(fmt::format("{}/{}", path, name));
  }
  return names;
}

void VolatileDisk::Save(ino_t inode, bool recursively) {
  Node& node = nodes_.at(inode);
  if (!node.is_directory) {
    node.bytes = Ok(ReadFile(PathOf(node.handle.get())));
    return;
  }
  node.names = NamesNow(node);
  if (!recursively) return;
  for (const auto& [name, child] : node.names) Save(child, recursively);
}

void VolatileDisk::OnWrite(int fd, std::uint64_t offset, std::size_t size) {
  if (!SurvivesCall() || (fcntl(fd, F_GETFL) & O_DSYNC) == 0) return;
  // An O_DSYNC write makes its own bytes durable, but no others in the file.
  Node& node = nodes_.at(Track(PathOf(fd)));
  node.bytes.resize(std::max(node.bytes.size(), offset + size));
  if (pread(node.handle.get(), &node.bytes[offset], size, static_cast<off_t>(offset)) < 0) {
    Ok(ErrnoError("read back a write"));
  }
}

void VolatileDisk::OnSync(int fd) {
  if (SurvivesCall()) Save(Track(PathOf(fd)), /*recursively=*/false);
}

bool VolatileDisk::SurvivesCall() {
  if (has_power() && calls_left_-- == 0) Collect(Track(root_), root_, after_cut_.emplace());
  return has_power();
}

void VolatileDisk::Collect(ino_t inode, const std::string& path, Tree& tree) {
  const Node& node = nodes_.at(inode);
  if (!node.is_directory) {
    tree[path] = Mix(node.bytes, Ok(ReadFile(PathOf(node.handle.get()))));
    return;
  }
  tree[path] = std::nullopt;
  std::map<std::string, std::array<ino_t, 2>> choices;  // Zero where the name is not there.
  for (const auto& [name, child] : node.names) choices[name][0] = child;
  for (const auto& [name, child] : NamesNow(node)) choices[name][1] = child;
  for (const auto& [name, choice] : choices) {
    const ino_t child = choice[random_() % 2];
    if (child != 0) Collect(child, fmt::format("{}/{}", path, name), tree);
  }
}

std::string VolatileDisk::Mix(std::string old_bytes, const std::string& new_bytes) {
  std::string bytes = std::move(old_bytes);
  if (random_() % 2 == 0) bytes.resize(new_bytes.size());
  std::bernoulli_distribution arrives(std::array{0.0, 0.5, 0.95, 1.0}[random_() % 4]);
  const std::size_t common = std::min(bytes.size(), new_bytes.size());
  for (std::size_t at = 0; at < common; at += kSectorBytes) {
    if (arrives(random_)) new_bytes.copy(&bytes[at], std::min(kSectorBytes, common - at), at);
  }
  return bytes;
}

void VolatileDisk::Restore() const {
  Ok(RemoveTree(root_));
  for (const auto& [path, bytes] : after_cut_.value()) {
    Ok(bytes ? WriteAll(Ok(OpenFile(path, O_WRONLY | O_CREAT)).get(), *bytes)
             : MakeDirectories(path));
  }
}

}  // namespace warmset::store
