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
constexpr std::uint32_t kJournalVersion = 1;
constexpr std::uint32_t kPageBytes = 4096;
constexpr std::uint32_t kSlotBytes = 8192;
constexpr std::uint32_t kMaxSlots = 16384;

// A writable slot has one page for the headers, then the data, and then one page for the saved
// reply. The kernel never writes to that last page.
constexpr std::uint32_t kWriteBytes = 256 << 10;
constexpr std::uint32_t kWritableSlotBytes = kPageBytes + kWriteBytes + kPageBytes;
constexpr std::uint32_t kMaxWritableSlots = 1024;

// Stored in the last page of a writable slot.
struct ReplyBuffer {
  std::uint32_t size;
  char bytes[kPageBytes - sizeof size];
};

ReplyBuffer& ReplyIn(std::span<char> slot) {
  return *reinterpret_cast<ReplyBuffer*>(slot.last(kPageBytes).data());
}

}  // namespace

// The first page; the slots follow.
struct Journal::Header {
  std::uint32_t magic = kMagic;
  std::uint32_t version = kJournalVersion;
  std::uint32_t slot_bytes = kSlotBytes;
  std::uint32_t max_slots = kMaxSlots;
  std::uint32_t slots = 0;
  std::uint32_t init_bytes = 0;
  char init[kPageBytes - 40] = {};
  std::uint32_t maps_direct_files = 0;
  std::uint32_t scratch_changed = 0;
  std::uint64_t scratch_bytes = 0;
};

absl::StatusOr<Fd> Journal::Create(bool writable, std::uint64_t scratch_bytes) {
  static_assert(sizeof(Header) == kPageBytes);
  const Header header = writable ? Header{.slot_bytes = kWritableSlotBytes,
                                          .max_slots = kMaxWritableSlots,
                                          .scratch_bytes = scratch_bytes}
                                 : Header();
  const off_t slots_bytes = off_t{header.max_slots} * header.slot_bytes;
  Fd fd(memfd_create("warmset-journal", MFD_CLOEXEC));
  if (!fd.valid() || ftruncate(fd.get(), kPageBytes + slots_bytes) != 0) {
    return ErrnoError("create a request journal");
  }
  RETURN_IF_ERROR(WriteAll(fd.get(), {reinterpret_cast<const char*>(&header), sizeof header}));
  return fd;
}

absl::StatusOr<std::unique_ptr<Journal>> Journal::Map(const Fd& fd) {
  struct stat file{};
  if (fstat(fd.get(), &file) != 0) return ErrnoError("get the size of a request journal");
  const auto size = static_cast<std::size_t>(file.st_size);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  if (memory == MAP_FAILED) return ErrnoError("map a request journal");

  std::unique_ptr<Journal> journal(new Journal({static_cast<char*>(memory), size}));
  const Header& header = journal->header();
  if (header.magic == kMagic && header.version > kJournalVersion) {
    return Error(Code::kFailedPrecondition, Reason::kNewerFormat,
                 "the mount's journal has version {}, but this release supports up to {}",
                 header.version, kJournalVersion);
  }
  if (header.magic != kMagic || header.slots > header.max_slots ||
      header.init_bytes > sizeof header.init || header.slot_bytes < kSlotBytes ||
      header.slot_bytes % kPageBytes != 0 ||
      size < sizeof header + std::size_t{header.max_slots} * header.slot_bytes) {
    return Error(Code::kDataLoss, "the mount's journal is damaged");
  }
  return journal;
}

Journal::~Journal() { munmap(memory_.data(), memory_.size()); }

Journal::Header& Journal::header() const { return *reinterpret_cast<Header*>(memory_.data()); }

bool Journal::writable() const { return header().slot_bytes >= kWritableSlotBytes; }

std::uint64_t Journal::scratch_bytes() const { return header().scratch_bytes; }

bool Journal::scratch_changed() const { return header().scratch_changed != 0; }

void Journal::NoteScratchChanged() { header().scratch_changed = 1; }

bool Journal::maps_direct_files() const {
  return std::atomic_ref(header().maps_direct_files).load() != 0;
}

void Journal::NoteMapsDirectFiles() { std::atomic_ref(header().maps_direct_files).store(1); }

std::size_t Journal::max_write_bytes() const { return writable() ? kWriteBytes : kPageBytes; }

std::string_view Journal::init() const { return {header().init, header().init_bytes}; }

void Journal::SaveInit(std::string_view request) {
  const std::size_t size = request.copy(header().init, sizeof header().init);
  std::atomic_ref(header().init_bytes).store(size, std::memory_order_release);
}

std::size_t Journal::slots() const { return header().slots; }

bool Journal::Grow() {
  if (header().slots == header().max_slots) return false;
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

void Journal::SaveReply(std::size_t number, std::string_view reply) {
  ReplyBuffer& saved = ReplyIn(Slot(number));
  const std::size_t size = reply.copy(saved.bytes, sizeof saved.bytes);
  std::atomic_ref(saved.size).store(size, std::memory_order_release);
}

std::string_view Journal::SavedReply(std::size_t number) const {
  if (!writable()) return {};
  const ReplyBuffer& saved = ReplyIn(Slot(number));
  return {saved.bytes, std::min<std::size_t>(saved.size, sizeof saved.bytes)};
}

void Journal::Clear(std::size_t number) {
  const std::span<char> slot = Slot(number);
  // Clear the request before its saved reply. Otherwise a successor could find the request without
  // the reply, and execute it again.
  for (std::size_t at = 0; at < slot.size(); at += kPageBytes) {
    std::atomic_ref(*reinterpret_cast<std::uint32_t*>(&slot[at]))
        .store(0, std::memory_order_release);
  }
}

}  // namespace warmset::fuse
