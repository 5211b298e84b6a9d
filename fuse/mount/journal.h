#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "base/fd.h"
#include "base/status.h"

namespace warmset::fuse {

// The state that a server needs to take over a connection from a dead server: the kernel's INIT
// request, which is sent only once, and the requests that were read but have no reply yet.
//
// The journal is shared memory whose descriptor is passed along with the connection. The kernel
// copies each request directly into a slot, so a request is never held only in the memory of a
// process that may die. A slot is free when its first four bytes, the request's length, are zero.
//
// Only one process uses a journal at a time. Its threads may use different slots concurrently, but
// must serialise their calls to Grow.
class Journal {
 public:
  // A writable mount gets slots that are large enough for a WRITE, and therefore fewer of them.
  static absl::StatusOr<Fd> Create(bool writable, std::uint64_t scratch_bytes = 0);

  // IsNewerFormat: a newer release made it.
  static absl::StatusOr<std::unique_ptr<Journal>> Map(const Fd& fd);
  ~Journal();

  bool writable() const;

  // The limit of the mount's scratch layer, or 0 if it has none. It is kept here because a holder
  // of any release passes the journal on unchanged.
  std::uint64_t scratch_bytes() const;
  // Whether any server has changed that layer.
  bool scratch_changed() const;
  void NoteScratchChanged();

  // Whether the kernel has taken a reply to INIT that turns kMapsDirectFiles on.
  bool maps_direct_files() const;
  void NoteMapsDirectFiles();

  // The largest WRITE that fits in a slot.
  std::size_t max_write_bytes() const;

  // The INIT request. Empty until SaveInit is called.
  std::string_view init() const;
  void SaveInit(std::string_view request);

  // Slots below this number have been used. The rest take no memory.
  std::size_t slots() const;

  // Adds a slot. Returns false if the journal already has the maximum number.
  bool Grow();

  std::span<char> Slot(std::size_t number) const;

  // The request in a slot. Empty if the slot is free.
  std::string_view Request(std::size_t number) const;

  // Saves the reply to a request that must not be executed twice. The reply must be short. It is
  // kept at the end of the slot until the slot is cleared. SavedReply is empty if none was saved.
  void SaveReply(std::size_t number, std::string_view reply);
  std::string_view SavedReply(std::size_t number) const;

  // Frees the slot, and also faults its pages in. If the kernel took such a page fault while
  // copying a request, a SIGKILL at that moment would make the kernel fail the request.
  void Clear(std::size_t number);

 private:
  struct Header;
  explicit Journal(std::span<char> memory) : memory_(memory) {}
  Header& header() const;

  std::span<char> memory_;
};

}  // namespace warmset::fuse
