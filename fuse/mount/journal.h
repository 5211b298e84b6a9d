#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "base/fd.h"
#include "base/status.h"

namespace warmset::fuse {

// What a server must know to take over a connection from one that died: the kernel's INIT, which
// is sent only once, and the requests that were read but not answered.
//
// It is shared memory that travels with the connection. The kernel copies each request straight
// into a slot, so at no instant is a request known only to a process that may die. A slot is free
// when its first four bytes, the request's length, are zero.
//
// One process uses it at a time. Its threads may use different slots at once; Grow is theirs to
// serialise.
class Journal {
 public:
  // The slots of a writable mount are large enough for its WRITEs, and so are fewer.
  static absl::StatusOr<Fd> Create(bool writable);

  // IsNewerFormat: a newer release made it.
  static absl::StatusOr<std::unique_ptr<Journal>> Map(const Fd& fd);
  ~Journal();

  bool writable() const;

  // The largest WRITE for which a slot has room.
  std::size_t max_write_bytes() const;

  // Empty until it is saved.
  std::string_view init() const;
  void SaveInit(std::string_view request);

  // Slots below this number have been used. The rest take no memory.
  std::size_t slots() const;

  // Adds a slot; false if there can be no more.
  bool Grow();

  std::span<char> Slot(std::size_t number) const;

  // The request in a slot, or nothing.
  std::string_view Request(std::size_t number) const;

  // For a request that must not be carried out twice: its answer, which is short, is kept at the
  // slot's end until the slot is cleared. SavedAnswer is empty if there is none.
  void SaveAnswer(std::size_t number, std::string_view answer);
  std::string_view SavedAnswer(std::size_t number) const;

  // Also faults the slot in. If the kernel took that fault while it copied a request, a SIGKILL
  // just then would make it fail the request.
  void Clear(std::size_t number);

 private:
  struct Header;
  explicit Journal(std::span<char> memory) : memory_(memory) {}
  Header& header() const;

  std::span<char> memory_;
};

}  // namespace warmset::fuse
