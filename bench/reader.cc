// bench_reader DIRECTORY THREADS PASSES SEED [SECONDS [map]] < names
// bench_reader DIRECTORY drop < names
//
// Reads each named file PASSES times, in shuffled order, the way a data loader does: open, fstat,
// read, close. If only one file is named, each thread reads its own part of the file sequentially.
// Stops after SECONDS, if given. Prints the bytes read and the elapsed seconds.
//
// With `map`, the one file is mapped instead, and copied in parts of 64 MiB in shuffled order, as a
// model's tensors are.
//
// The second form drops the files' data from the page cache.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <latch>
#include <random>
#include <span>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr std::size_t kReadBytes = 1 << 20;
constexpr std::size_t kTensorBytes = 64 << 20;

using Clock = std::chrono::steady_clock;

struct Mode {
  bool map = false;
  Clock::time_point deadline = Clock::time_point::max();
};

[[noreturn]] void Fail(const std::string& path) {
  std::perror(path.c_str());
  std::_Exit(1);
}

std::uint64_t ReadFile(const std::string& path, std::span<char> buffer, off_t part, off_t parts,
                       const Mode& mode) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat info{};
  if (fd < 0 || fstat(fd, &info) != 0) Fail(path);
  const off_t first = info.st_size / parts * part;
  const off_t end = part + 1 == parts ? info.st_size : first + info.st_size / parts;
  off_t at = first;
  void* const mapped =
      mode.map ? mmap(nullptr, info.st_size, PROT_READ, MAP_PRIVATE, fd, 0) : nullptr;
  if (mapped == MAP_FAILED) Fail(path);
  while (at < end && (mode.deadline == Clock::time_point::max() || Clock::now() < mode.deadline)) {
    ssize_t length = std::min(std::ssize(buffer), end - at);
    if (mapped != nullptr) {
      std::memcpy(buffer.data(), static_cast<const char*>(mapped) + at, length);
    } else {
      length = pread(fd, buffer.data(), length, at);
    }
    if (length < 0) Fail(path);
    if (length == 0) break;  // The caller detects a short file from the total.
    at += length;
  }
  if (mapped != nullptr) munmap(mapped, info.st_size);
  close(fd);
  return at - first;
}

void Drop(const std::string& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0 && errno == ENOENT) return;  // A cache's temporary file.
  if (fd < 0 || posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) != 0) Fail(path);
  close(fd);
}

std::vector<const std::string*> Shuffled(const std::vector<std::string>& paths, int passes,
                                         int seed) {
  std::mt19937 random(seed);
  std::vector<const std::string*> order;
  for (int pass = 0; pass < passes; ++pass) {
    for (const std::string& path : paths) order.push_back(&path);
    std::shuffle(order.end() - std::ssize(paths), order.end(), random);
  }
  return order;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const bool drop = argc == 3 && std::string(argv[2]) == "drop";
  if (argc < 5 && !drop) {
    std::cerr
        << "usage: bench_reader DIRECTORY {THREADS PASSES SEED [SECONDS [map]] | drop} < names\n";
    return 2;
  }
  // Use relative paths, so that a deeper mount point does not cost extra lookups.
  if (chdir(argv[1]) != 0) Fail(argv[1]);
  std::vector<std::string> paths;
  for (std::string name; std::getline(std::cin, name);) paths.push_back(name);
  if (drop) {
    std::ranges::for_each(paths, Drop);
    return 0;
  }
  const int threads = std::stoi(argv[2]);
  Mode mode{.map = argc > 6};
  off_t parts = paths.size() == 1 ? threads : 1;
  if (mode.map) parts = static_cast<off_t>(std::filesystem::file_size(paths.at(0)) / kTensorBytes);
  paths.resize(paths.size() * parts, paths.at(0));
  const std::vector<const std::string*> order =
      Shuffled(paths, std::stoi(argv[3]), std::stoi(argv[4]));

  std::atomic<std::size_t> next = 0;
  std::atomic<std::uint64_t> bytes = 0;
  std::latch ready(threads);
  std::latch go(1);
  std::vector<std::jthread> readers(threads);
  for (std::jthread& reader : readers) {
    reader = std::jthread([&] {
      std::vector<char> buffer(kReadBytes);
      std::uint64_t own_bytes = 0;
      bool late = false;
      ready.count_down();
      go.wait();
      for (std::size_t i = next++; i < order.size() && !late; i = next++) {
        own_bytes += ReadFile(*order[i], buffer, (order[i] - paths.data()) % parts, parts, mode);
        late = argc > 5 && Clock::now() >= mode.deadline;
      }
      bytes += own_bytes;
    });
  }
  ready.wait();
  const auto started = Clock::now();
  if (argc > 5) mode.deadline = started + std::chrono::seconds(std::stoi(argv[5]));
  go.count_down();
  readers.clear();
  const std::chrono::duration<double> took = Clock::now() - started;
  std::cout << bytes << ' ' << took.count() << '\n';
}
