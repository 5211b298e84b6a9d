#include "cache/store/testing/test_store.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>

#include "base/files.h"
#include "cache/store/layout.h"

namespace warmset::store {
namespace {

// SplitMix64's finaliser. Any word of a block can be computed without the words before it.
std::uint64_t SplitMix(std::uint64_t word) {
  word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
  word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
  return word ^ (word >> 31);
}

}  // namespace

BlockKey TestBlock::key() const {
  BlockKey key{.index = static_cast<std::uint32_t>(number % 4)};
  const std::uint64_t object = SplitMix(number / 4);  // Scattered: the worst case for the map.
  std::memcpy(key.object.data(), &object, sizeof object);
  return key;
}

SharedBytes TestBlock::bytes() const {
  auto words = std::make_shared<std::vector<std::uint64_t>>(size / 8 + 1);
  std::uint64_t position = (number + 1) << 20;
  for (std::uint64_t& word : *words) word = SplitMix(position++);
  return {words, {reinterpret_cast<const char*>(words->data()), size}};
}

std::vector<TestBlock> Blocks(std::uint64_t first, std::size_t count, std::size_t size) {
  std::vector<TestBlock> blocks(count);
  for (TestBlock& block : blocks) block = {first++, size};
  return blocks;
}

std::vector<BlockKey> KeysOf(const std::vector<TestBlock>& blocks) {
  std::vector<BlockKey> keys;
  keys.reserve(blocks.size());
  for (const TestBlock& block : blocks) keys.push_back(block.key());
  return keys;
}

std::map<std::string, std::string> FilesUnder(const std::string& path) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
    if (!entry.is_directory()) files[entry.path()] = test::Ok(ReadFile(entry.path()));
  }
  return files;
}

void FlipBits(const std::string& path, std::uint64_t offset, std::uint8_t mask) {
  const Fd file = test::Ok(OpenFile(path, O_RDWR));
  std::uint8_t byte = 0;
  const bool read = pread(file.get(), &byte, 1, static_cast<off_t>(offset)) == 1;
  byte ^= mask;
  if (!read || pwrite(file.get(), &byte, 1, static_cast<off_t>(offset)) != 1) {
    throw std::runtime_error(fmt::format("cannot change byte {} of {}", offset, path));
  }
}

namespace {

void MeasureFiles(const std::string& path, std::map<std::string, std::uint64_t>& bytes) {
  struct stat file{};
  if (lstat(path.c_str(), &file) != 0) return;
  bytes[path] = file.st_blocks * 512;
  if (!S_ISDIR(file.st_mode)) return;
  for (const std::string& name : ListDirectory(path).value_or(std::vector<std::string>()))
    MeasureFiles(fmt::format("{}/{}", path, name), bytes);
}

}  // namespace

// One walk takes time, so it could count both a file that is then removed and another that grows
// into its space. The smaller of two walks' sizes is what each file had at least between them.
std::uint64_t AllocatedBytes(const std::string& path) {
  std::map<std::string, std::uint64_t> first;
  std::map<std::string, std::uint64_t> second;
  MeasureFiles(path, first);
  MeasureFiles(path, second);
  std::uint64_t total = 0;
  for (const auto& [file, bytes] : first) total += std::min(bytes, second[file]);
  return total;
}

TestStore::TestStore(std::uint64_t capacity_bytes)
    : disks{{.path = directory / "cache",
             .capacity_bytes = capacity_bytes,
             .timeout = absl::Minutes(1)}} {}

TestStore::~TestStore() {
  files.Release();
  Close();
  if (!memory_path_.empty()) RemoveTree(memory_path_).IgnoreError();
}

void TestStore::UseMemory() {
  memory_path_ = "/dev/shm" / std::filesystem::path(directory.path()).filename();
  disks.front().path = memory_path_;
}

void TestStore::Open() {
  Close();
  store_ = test::Ok(Store::Open(disks, clock, files));
}

std::vector<absl::Status> TestStore::Write(const std::vector<TestBlock>& blocks,
                                           const std::string& owner) {
  std::vector<absl::Status> statuses(blocks.size(),
                                     absl::UnknownError("the callback was not called"));
  for (std::size_t at = 0; at < blocks.size(); ++at) {
    store_->Write(blocks[at].key(), blocks[at].bytes(), owner,
                  [&statuses, at](absl::Status status) { statuses[at] = std::move(status); });
  }
  store_->Flush();
  return statuses;
}

absl::Status TestStore::Write(const TestBlock& block, const std::string& owner) {
  return Write(std::vector{block}, owner).front();
}

std::vector<TestBlock> TestStore::Fill(const std::vector<TestBlock>& blocks,
                                       const std::string& owner) {
  const std::vector<absl::Status> statuses = Write(blocks, owner);
  std::vector<TestBlock> accepted;
  for (std::size_t at = 0; at < blocks.size(); ++at) {
    if (statuses[at].ok()) accepted.push_back(blocks[at]);
  }
  return accepted;
}

bool TestStore::Hits(const TestBlock& block, std::size_t offset, std::size_t size) const {
  PageBuffer scratch(Store::ScratchBytes(size));
  const auto bytes = store_->Read(block.key(), offset, size, scratch.bytes());
  if (!bytes) return false;
  if (offset + size > block.size || bytes->size() != size ||
      std::memcmp(bytes->data(), block.bytes().bytes.data() + offset, size) != 0) {
    throw std::runtime_error(
        fmt::format("wrong bytes in block {}, within {} from {}", block.number, size, offset));
  }
  return true;
}

std::size_t TestStore::CountHits(const std::vector<TestBlock>& blocks) const {
  return std::ranges::count_if(blocks, [&](const TestBlock& block) { return Hits(block); });
}

std::vector<std::string> TestStore::SegmentFiles() const {
  std::vector<std::string> paths = test::Ok(ListDirectory(path() + "/segments"));
  for (std::string& name : paths) name.insert(0, path() + "/segments/");
  return paths;
}

}  // namespace warmset::store
