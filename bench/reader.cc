// bench_reader DIRECTORY THREADS PASSES SEED < names
// bench_reader DIRECTORY drop < names
//
// Reads each named file PASSES times, in shuffled order, the way a data loader does: open, fstat,
// read, close. If only one file is named, each thread reads its own part of the file sequentially.
// Prints the bytes read and the elapsed seconds.
//
// The second form drops the files' data from the page cache.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <latch>
#include <random>
#include <span>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr std::size_t kReadBytes = 1 << 20;

[[noreturn]] void Fail(const std::string& path) {
  std::perror(path.c_str());
  std::_Exit(1);
}

std::uint64_t ReadFile(const std::string& path, std::span<char> buffer, off_t part, off_t parts) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat info{};
  if (fd < 0 || fstat(fd, &info) != 0) Fail(path);
  const off_t first = info.st_size / parts * part;
  const off_t end = part + 1 == parts ? info.st_size : first + info.st_size / parts;
  off_t at = first;
  while (at < end) {
    const ssize_t length = pread(fd, buffer.data(), std::min(std::ssize(buffer), end - at), at);
    if (length < 0) Fail(path);
    if (length == 0) break;  // The caller detects a short file from the total.
    at += length;
  }
  close(fd);
  return at - first;
}

void Drop(const std::string& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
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
  if (argc != 5 && !drop) {
    std::cerr << "usage: bench_reader DIRECTORY {THREADS PASSES SEED | drop} < names\n";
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
  const off_t parts = paths.size() == 1 ? threads : 1;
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
      ready.count_down();
      go.wait();
      for (std::size_t i = next++; i < order.size(); i = next++) {
        own_bytes += ReadFile(*order[i], buffer, static_cast<off_t>(i) % parts, parts);
      }
      bytes += own_bytes;
    });
  }
  ready.wait();
  const auto started = std::chrono::steady_clock::now();
  go.count_down();
  readers.clear();
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - started;
  std::cout << bytes << ' ' << took.count() << '\n';
}
