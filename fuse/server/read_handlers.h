#pragma once

// The handlers that only read. Read-only mounts and mounts with a scratch layer share them.

#include <fuse_lowlevel.h>

#include <climits>
#include <string>

#include "fuse/server/replies.h"

namespace warmset::fuse {

// `FilesOf` takes the Dispatcher, and returns a volume::Volume or something with the same calls.
template <auto FilesOf>
struct ReadHandlers {
  using Attributes = volume::Attributes;

  // Calls `handler` with the files once the directory has been listed, which may be immediately.
  template <typename Handler>
  static void InDirectory(fuse_req_t request, fuse_ino_t directory, const Handler& handler) {
    Dispatcher& dispatcher = DispatcherOf(request);
    FilesOf(dispatcher)
        .WhenListed(directory, [request, handler,
                                alive = dispatcher.shared_from_this()](const absl::Status& status) {
          if (status.ok()) return handler(FilesOf(*alive));
          ReplyStatus(request, absl::UnavailableError(status.message()));
        });
  }

  static void Lookup(fuse_req_t request, fuse_ino_t directory, const char* name) {
    if (std::string_view(name).size() > NAME_MAX) {
      fuse_reply_err(request, ENAMETOOLONG);
      return;
    }
    InDirectory(request, directory, [request, directory, name = std::string(name)](auto& files) {
      files.LookupAndRevalidate(directory, name,
                                [request, alive = DispatcherOf(request).shared_from_this()](
                                    const absl::StatusOr<Attributes>& found) {
                                  if (!found.ok()) return ReplyStatus(request, found.status());
                                  // Inode 0 is a negative entry. Unlike ENOENT, it is cached.
                                  const fuse_entry_param entry = EntryOf(*found);
                                  fuse_reply_entry(request, &entry);
                                });
    });
  }

  static void GetAttributes(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*file*/) {
    const absl::StatusOr<Attributes> attributes = FilesOf(DispatcherOf(request)).Stat(inode);
    if (!attributes.ok() || !attributes->provisional) return ReplyAttributes(request, attributes);
    // The kernel is about to check permissions. Wait for the real attributes, so that an authorised
    // reader is not denied.
    InDirectory(request, inode, [=](auto& files) { ReplyAttributes(request, files.Stat(inode)); });
  }

  static void ReadLink(fuse_req_t request, fuse_ino_t link) {
    const absl::StatusOr<std::string> target = FilesOf(DispatcherOf(request)).ReadLink(link);
    if (!target.ok()) return ReplyStatus(request, target.status());
    fuse_reply_readlink(request, target->c_str());
  }

  static void List(fuse_req_t request, fuse_ino_t directory, std::size_t size, off_t cookie,
                   fuse_file_info* /*file*/) {
    InDirectory(request, directory, [=](auto& files) {
      ReplyNames(request, size, [&](const volume::Volume::OnName& visit) {
        return files.List(directory, cookie, visit);
      });
    });
  }

  static void Read(fuse_req_t request, fuse_ino_t file, std::size_t size, off_t offset,
                   fuse_file_info* /*file*/) {
    Dispatcher& dispatcher = DispatcherOf(request);
    FilesOf(dispatcher)
        .Read(file, offset, size,
              [request, alive = dispatcher.shared_from_this()](
                  const absl::StatusOr<volume::Volume::Pieces>& read) {
                ReplyPieces(request, read);
              });
  }
};

}  // namespace warmset::fuse
