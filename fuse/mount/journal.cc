#include "fuse/mount/journal.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/files.h"

namespace warmset::fuse {
namespace {

constexpr std::uint32_t kMagic = 0x4a534d57;  // "WMSJ"
constexpr std::uint32_t kVersion = 1;
constexpr std::uint32_t kPageBytes = 4096;
constexpr std::uint32_t kSlotBytes = 8192;
constexpr std::uint32_t kMostSlots = 16384;

}  // namespace

// The first page; the slots follow.
struct Journal::Header {
  std::uint32_t magic = kMagic;
  std::uint32_t version = kVersion;
  std::uint32_t slot_bytes = kSlotBytes;
  std::uint32_t most_slots = kMostSlots;
  std::uint32_t slots = 0;
  std::uint32_t init_bytes = 0;
  char init[kPageBytes - 24] = {};
};

absl::StatusOr<Fd> Journal::Create() {
  static_assert(sizeof(Header) == kPageBytes);
  Fd fd(memfd_create("warmset-journal", MFD_CLOEXEC));
  if (!fd.valid() || ftruncate(fd.get(), sizeof(Header) + off_t{kMostSlots} * kSlotBytes) != 0) {
    return ErrnoError("create a request journal");
  }
  const Header header;
  RETURN_IF_ERROR(WriteAll(fd.get(), {reinterpret_cast<const char*>(&header), sizeof header}));
  return fd;
}

absl::StatusOr<std::unique_ptr<Journal>> Journal::Map(const Fd& fd) {
  struct stat file{};
  if (fstat(fd.get(), &file) != 0) return ErrnoError("measure a request journal");
  const auto size = static_cast<std::size_t>(file.st_size);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  if (memory == MAP_FAILED) return ErrnoError("map a request journal");

  std::unique_ptr<Journal> journal(new Journal({static_cast<char*>(memory), size}));
  const Header& header = journal->header();
  if (header.magic == kMagic && header.version > kVersion) {
    return Error(Code::kFailedPrecondition,
                 "the mount's journal has version {}, and this release knows {}", header.version,
                 kVersion);
  }
  if (header.magic != kMagic || header.slots > header.most_slots ||
      header.init_bytes > sizeof header.init || header.slot_bytes < kSlotBytes ||
      size < sizeof header + std::size_t{header.most_slots} * header.slot_bytes) {
    return Error(Code::kDataLoss, "the mount's journal is damaged");
  }
  return journal;
}

Journal::~Journal() { munmap(memory_.data(), memory_.size()); }

Journal::Header& Journal::header() const { return *reinterpret_cast<Header*>(memory_.data()); }

std::string_view Journal::init() const { return {header().init, header().init_bytes}; }

void Journal::SaveInit(std::string_view request) {
  const std::size_t size = request.copy(header().init, sizeof header().init);
  std::atomic_ref(header().init_bytes).store(size, std::memory_order_release);
}

std::size_t Journal::slots() const { return header().slots; }

bool Journal::Grow() {
  if (header().slots == header().most_slots) return false;
  Clear(header().slots++);
  return true;
}

std::span<char> Journal::Slot(std::size_t number) const {
  return memory_.subspan(sizeof(Header) + number * header().slot_bytes, header().slot_bytes);
}

std::string_view Journal::Request(std::size_t number) const {
  const std::span<char> slot = Slot(number);
  std::uint32_t length = 0;
  std::memcpy(&length, slot.data(), sizeof length);
  return {slot.data(), std::min<std::size_t>(length, slot.size())};
}

void Journal::Clear(std::size_t number) {
  const std::span<char> slot = Slot(number);
  for (std::size_t at = 0; at < slot.size(); at += kPageBytes) {
    std::memset(&slot[at], 0, sizeof(std::uint32_t));
  }
}

}  // namespace warmset::fuse
