// Unlike a read-only mount, a writable mount handles OPEN, and the kernel caches neither missing
// names nor directory listings. DirectoryReader decides how long it caches other names. There is no
// write-back cache, so the data of each write(2) is staged before the call returns, and the call
// can report a full disk.
//
// FUSE workers never wait for the origin. Any call that might block runs on a thread of the Writer.

#include <climits>
#include <string>
#include <vector>

#include "cache/write/writer.h"
#include "fuse/server/changes.h"
#include "fuse/server/operations.h"
#include "fuse/server/replies.h"

namespace warmset::fuse {
namespace {
namespace writable {

using volume::Attributes;
using writing::Attempt;
using writing::Handle;
using writing::Writer;

constexpr Handle kReading = 0;

Writer& WriterOf(fuse_req_t request) { return *DispatcherOf(request).writer(); }

void Reply(fuse_req_t request, const absl::Status& status) {
  ReplyStatus(request, status, Requester::kWriter);
}

void AddWriterProcess(fuse_req_t request, fuse_ino_t file) {
  WriterOf(request).files().AddWriterProcess(file, fuse_req_ctx(request)->pid);
}

origin::Caller CallerOf(fuse_req_t request) {
  const fuse_ctx& context = *fuse_req_ctx(request);
  std::vector<gid_t> groups(64);
  int count = fuse_req_getgroups(request, static_cast<int>(groups.size()), groups.data());
  if (count > std::ssize(groups)) {
    groups.resize(count);
    count = std::min(count, fuse_req_getgroups(request, count, groups.data()));
  }
  groups.resize(std::max(count, 0));  // None if the caller is outside our PID namespace.
  // Unknown on a mount that allows ID mapping, whose origin does not need to know.
  if (context.uid == static_cast<uid_t>(-1)) return {};
  return {context.uid, context.gid, std::move(groups)};
}

// Runs `work` on a thread of the Writer. `work` takes the writer and a stop token, and must own
// everything else that it uses. The stop is requested if the caller is killed.
template <typename Work>
void RunAsync(fuse_req_t request, Work work) {
  Writer& writer = WriterOf(request);
  const std::shared_ptr<Dispatcher::Wait> wait = DispatcherOf(request).BeginWait();
  const auto run = [request, wait, &writer, work = std::move(work)](const std::stop_token& stop) {
    if (!wait->Begin()) return Reply(request, absl::CancelledError("its process was killed"));
    const std::stop_callback forward(stop, [&] { wait->stop.request_stop(); });
    work(writer, wait->stop.get_token());
  };
  writer.RunAsync(run, [request, wait] {
    Reply(request, absl::UnavailableError("earlier calls are still waiting for the origin"));
  });
}

// Like RunAsync, but `work` takes an Attempt in place of the stop token.
template <typename Work>
void RunChange(fuse_req_t request, Work work) {
  RunAsync(request, [request, repeated = Dispatcher::Current().repeated, work = std::move(work)](
                        Writer& writer, const std::stop_token& stop) {
    work(writer, Attempt{.caller = CallerOf(request), .repeated = repeated, .stop = stop});
  });
}

// If the name is not allowed, replies with an error and returns false.
bool CheckName(fuse_req_t request, std::string_view name) {
  const int error = name.size() > NAME_MAX        ? ENAMETOOLONG
                    : origin::IsScratchName(name) ? EINVAL
                                                  : 0;
  if (error != 0) fuse_reply_err(request, error);
  return error == 0;
}

void ReplyEntry(fuse_req_t request, const absl::StatusOr<Attributes>& found, Requester requester) {
  if (!found.ok()) return ReplyStatus(request, found.status(), requester);
  fuse_entry_param entry = EntryOf(*found);
  if (found->inode == 0) entry.entry_timeout = 0;
  fuse_reply_entry(request, &entry);
}

void ReplyMade(fuse_req_t request, const absl::StatusOr<Attributes>& made) {
  if (!made.ok()) return Reply(request, made.status());
  ReplyEntry(request, WriterOf(request).directories().NoteMade(*made), Requester::kWriter);
}

writing::OpenFlags OpenFlagsOf(const fuse_file_info& file) {
  return {.truncate = (file.flags & O_TRUNC) != 0,
          .append = (file.flags & O_APPEND) != 0,
          .exclusive = (file.flags & O_EXCL) != 0};
}

void Init(void* dispatcher, fuse_conn_info* connection) {
  Operations().init(dispatcher, connection);
  connection->want |= connection->capable & FUSE_CAP_ATOMIC_O_TRUNC;
  // A mapping's last page must go as soon as a GETATTR shows that a direct write has filled it.
  connection->want &= ~FUSE_CAP_EXPLICIT_INVAL_DATA;
  connection->max_background = connection->congestion_threshold = kWritableBackgroundRequests;
}

void Lookup(fuse_req_t request, fuse_ino_t directory, const char* name) {
  if (!CheckName(request, name)) return;
  const writing::DirEntry dir_entry{directory, name};
  if (const auto found = WriterOf(request).directories().TryLookup(dir_entry))
    return ReplyEntry(request, *found, Requester::kReader);
  RunAsync(request, [=](Writer& writer, const std::stop_token& stop) {
    ReplyEntry(request, writer.directories().Lookup(dir_entry, stop), Requester::kReader);
  });
}

void GetAttributes(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*file*/) {
  const absl::StatusOr<Attributes> attributes = WriterOf(request).Stat(inode);
  if (!attributes.ok() || !attributes->provisional) return ReplyAttributes(request, attributes);
  RunAsync(request, [=](Writer& writer, const std::stop_token& stop) {
    ReplyAttributes(request, writer.directories().Stat(inode, stop));
  });
}

void SetAttributes(fuse_req_t request, fuse_ino_t inode, struct stat* wanted, int fields,
                   fuse_file_info* file) {
  const std::optional<std::uint64_t> size = SizeChangeOf(*wanted, fields);
  const bool opened = file != nullptr && file->fh != kReading;
  const Handle handle = opened ? file->fh : Dispatcher::Current().number;
  RunChange(request, [=, change = AttributeChangeOf(*wanted, fields)](Writer& writer,
                                                                      const Attempt& attempt) {
    AddWriterProcess(request, inode);
    absl::Status status;
    if (size) {
      status = opened ? writer.files().Truncate(inode, *size, handle, attempt.stop)
                      : writer.files().TruncateByName(
                            inode, *size, writer.directories().is_close_to_open(), handle, attempt);
    }
    if (status.ok()) status = writer.metadata().SetAttributes(inode, change, attempt);
    status.ok() ? ReplyAttributes(request, writer.Stat(inode)) : Reply(request, status);
  });
}

void MakeDirectory(fuse_req_t request, fuse_ino_t directory, const char* name, mode_t mode) {
  RunChange(request, [=, dir_entry = writing::DirEntry{directory, name}](Writer& writer,
                                                                         const Attempt& attempt) {
    ReplyMade(request, writer.metadata().MakeDirectory(dir_entry, mode, attempt));
  });
}

void MakeLink(fuse_req_t request, const char* target, fuse_ino_t directory, const char* name) {
  RunChange(request, [=, dir_entry = writing::DirEntry{directory, name},
                      target = std::string(target)](Writer& writer, const Attempt& attempt) {
    ReplyMade(request, writer.metadata().MakeLink(dir_entry, target, attempt));
  });
}

void Remove(fuse_req_t request, fuse_ino_t directory, const char* name) {
  RunChange(request, [=, dir_entry = writing::DirEntry{directory, name}](Writer& writer,
                                                                         const Attempt& attempt) {
    Reply(request, writer.metadata().Remove(dir_entry, attempt));
  });
}

void Rename(fuse_req_t request, fuse_ino_t directory, const char* name, fuse_ino_t new_directory,
            const char* new_name, unsigned flags) {
  if (!CheckRenameFlags(request, flags)) return;
  RunChange(
      request, [=, from = writing::DirEntry{directory, name},
                to = writing::DirEntry{new_directory, new_name}](Writer& writer, Attempt attempt) {
        attempt.just_looked_up = writer.directories().is_close_to_open();
        Reply(request, writer.metadata().Rename(from, to, /*may_replace=*/flags == 0, attempt));
      });
}

void MakeNode(fuse_req_t request, fuse_ino_t /*directory*/, const char* /*name*/, mode_t /*mode*/,
              dev_t /*device*/) {
  fuse_reply_err(request, EPERM);
}

// The new name gets a copy, with an inode of its own.
void HardLink(fuse_req_t request, fuse_ino_t file, fuse_ino_t directory, const char* name) {
  const absl::StatusOr<std::string> target = DispatcherOf(request).volume().ReadLink(file);
  if (target.ok() && !target->empty()) return MakeLink(request, target->c_str(), directory, name);
  RunChange(request,
            [=, dir_entry = writing::DirEntry{directory, name},
             handle = Dispatcher::Current().number](Writer& writer, const Attempt& attempt) {
              const auto made = writer.files().Link(file, dir_entry, handle, attempt);
              if (!made.ok() && attempt.repeated) writer.files().AbandonHandle(handle);
              ReplyMade(request, made);
            });
}

// A program that saves a new file gains little from the kernel's copy of the bytes, and making that
// copy takes much of a write's time. So its descriptor bypasses the page cache. While it is open,
// new descriptors do too, because a cached last page would have zeros where the file has grown.
bool CreatesDirect(fuse_req_t request, int flags) {
  return DispatcherOf(request).requests().journal().maps_direct_files() &&
         ((flags & O_ACCMODE) == O_WRONLY || (flags & O_EXCL) != 0);
}

fuse_file_info FileInfoOf(bool writes, bool direct) {
  fuse_file_info file{};
  file.keep_cache = 1;
  file.noflush = writes ? 0 : 1;
  file.direct_io = direct ? 1 : 0;
  file.fh =
      writes ? Dispatcher::Current().number | (direct ? writing::kDirectHandle : 0) : kReading;
  return file;
}

// Whether a READ or a WRITE bypasses the kernel's page cache. Only those name a lock owner.
bool IsDirect(const fuse_file_info& file) { return file.lock_owner != 0; }

void Open(fuse_req_t request, fuse_ino_t inode, fuse_file_info* file) {
  const writing::OpenFlags flags = OpenFlagsOf(*file);
  const bool writes = (file->flags & O_ACCMODE) != O_RDONLY || flags.truncate;
  const bool direct = DispatcherOf(request).requests().journal().maps_direct_files() &&
                      WriterOf(request).kernel_pages().HasDirectWriter(inode);
  const fuse_file_info opened = FileInfoOf(writes, direct);
  if (!writes) {
    fuse_reply_open(request, &opened);
    return;
  }
  RunChange(request, [=](Writer& writer, const Attempt& attempt) {
    const absl::Status status = writer.files().Open(
        inode, flags, writer.directories().is_close_to_open(), opened.fh, attempt);
    if (!status.ok() && attempt.repeated) writer.files().AbandonHandle(opened.fh);
    if (!status.ok()) return Reply(request, status);
    AddWriterProcess(request, inode);
    fuse_reply_open(request, &opened);
  });
}

void Create(fuse_req_t request, fuse_ino_t directory, const char* name, mode_t mode,
            fuse_file_info* file) {
  const writing::OpenFlags flags = OpenFlagsOf(*file);
  const fuse_file_info opened = FileInfoOf(/*writes=*/true, CreatesDirect(request, file->flags));
  RunChange(request, [=, dir_entry = writing::DirEntry{directory, name}](Writer& writer,
                                                                         const Attempt& attempt) {
    const absl::StatusOr<Attributes> made =
        writer.files().Create(dir_entry, mode, flags, opened.fh, attempt);
    if (!made.ok() && attempt.repeated) writer.files().AbandonHandle(opened.fh);
    if (!made.ok()) return Reply(request, made.status());
    AddWriterProcess(request, made->inode);
    writer.kernel_pages().NoteEmpty(made->inode);
    const fuse_entry_param entry = EntryOf(writer.directories().NoteMade(*made));
    fuse_reply_create(request, &entry, &opened);
  });
}

void Read(fuse_req_t request, fuse_ino_t file, std::size_t size, off_t offset,
          fuse_file_info* opened) {
  Dispatcher& dispatcher = DispatcherOf(request);
  if (!IsDirect(*opened)) dispatcher.writer()->kernel_pages().NoteCached(file, offset + size);
  dispatcher.writer()->Read(file, offset, size,
                            [request, alive = dispatcher.shared_from_this()](const auto& read) {
                              ReplyPieces(request, read);
                            });
}

void Write(fuse_req_t request, fuse_ino_t inode, const char* data, std::size_t size, off_t offset,
           fuse_file_info* file) {
  const bool direct = IsDirect(*file);
  const bool append = (file->flags & O_APPEND) != 0 && file->writepage == 0;
  if (file->writepage == 0) AddWriterProcess(request, inode);  // Mapped pages have no process.
  Writer& writer = WriterOf(request);
  if (!direct) writer.kernel_pages().NoteCached(inode, offset + size);
  const auto reply = [=](const absl::Status& status) {
    if (!status.ok()) return Reply(request, status);
    fuse_reply_write(request, size);
  };
  // For a direct write, the kernel leaves O_SYNC and O_DSYNC to the server.
  const bool syncs = direct && (file->flags & O_DSYNC) != 0;
  const auto must_wait = [&] {
    return syncs || (direct && writer.kernel_pages().MayBeOutdated(inode, offset));
  };
  if (!must_wait()) {
    const absl::StatusOr<bool> written =
        writer.files().TryWrite(inode, offset, {data, size}, append);
    if (!written.ok() || (*written && !must_wait())) return reply(written.status());
  }
  RunAsync(
      request, [=, bytes = std::string(data, size)](Writer& writer, const std::stop_token& stop) {
        const auto stage = [&] { return writer.files().Write(inode, offset, bytes, append, stop); };
        const absl::Status status =
            direct ? writer.kernel_pages().WriteDirect(inode, offset, bytes, stage) : stage();
        reply(status.ok() && syncs ? writer.AwaitFsync(inode, stop) : status);
      });
}

void Sync(fuse_req_t request, fuse_ino_t inode, int /*only_data*/, fuse_file_info* file) {
  const std::shared_ptr<Dispatcher::Wait> wait = DispatcherOf(request).BeginWait();
  WriterOf(request).Fsync(inode, /*opened=*/file->fh != kReading, wait->stop.get_token(),
                          [request, wait](const absl::Status& status) { Reply(request, status); });
}

// Closing a read-only descriptor uploads nothing, although older kernels send a FLUSH for it.
void Flush(fuse_req_t request, fuse_ino_t inode, fuse_file_info* file) {
  using Action = writing::FileOperations::CloseAction;
  const Action action = file->fh == kReading ? Action::kNothing
                                             : WriterOf(request).files().ActionOnClose(
                                                   inode, fuse_req_ctx(request)->pid);
  if (action == Action::kNothing) return Reply(request, absl::OkStatus());
  if (action == Action::kRestoreOldFile) {
    return RunAsync(request, [=](Writer& writer, const std::stop_token& stop) {
      Reply(request, writer.files().RestoreOldFile(inode, stop));
    });
  }
  const std::shared_ptr<Dispatcher::Wait> wait = DispatcherOf(request).BeginWait();
  WriterOf(request).Flush(
      inode, action == Action::kUpload ? writing::Waiting::kWriter : writing::Waiting::kSync,
      wait->stop.get_token(),
      [request, wait](const absl::Status& status) { Reply(request, status); });
}

void Release(fuse_req_t request, fuse_ino_t inode, fuse_file_info* file) {
  if (file->fh == kReading) return Reply(request, absl::OkStatus());
  WriterOf(request).Release(inode, file->fh,
                            [request, alive = DispatcherOf(request).shared_from_this()] {
                              Reply(request, absl::OkStatus());
                            });
}

void OpenDirectory(fuse_req_t request, fuse_ino_t directory, fuse_file_info* /*file*/) {
  fuse_file_info opened{};
  opened.fh = Dispatcher::Current().number;
  RunAsync(request, [=](Writer& writer, const std::stop_token& stop) {
    const absl::Status status = writer.directories().OpenDirectory(directory, stop);
    if (!status.ok()) return ReplyStatus(request, status);
    fuse_reply_open(request, &opened);
  });
}

void List(fuse_req_t request, fuse_ino_t directory, std::size_t size, off_t cookie,
          fuse_file_info* file) {
  ReplyNames(request, size, [&](const volume::Volume::OnName& visit) {
    return WriterOf(request).directories().List(directory, file->fh, cookie, visit);
  });
}

void ReleaseDirectory(fuse_req_t request, fuse_ino_t /*directory*/, fuse_file_info* file) {
  WriterOf(request).directories().CloseDirectory(file->fh);
  Reply(request, absl::OkStatus());
}

void StatFileSystem(fuse_req_t request, fuse_ino_t /*inode*/) {
  ReplyFileSystem(request, WriterOf(request).FreeBytes());
}

}  // namespace writable
}  // namespace

// There is no FSYNCDIR handler, which the kernel treats as success. Every change to a directory is
// already durable when it returns.
const fuse_lowlevel_ops& WritableOperations() {
  static const fuse_lowlevel_ops kOperations{.init = writable::Init,
                                             .lookup = writable::Lookup,
                                             .getattr = writable::GetAttributes,
                                             .setattr = writable::SetAttributes,
                                             .readlink = Operations().readlink,
                                             .mknod = writable::MakeNode,
                                             .mkdir = writable::MakeDirectory,
                                             .unlink = writable::Remove,
                                             .rmdir = writable::Remove,
                                             .symlink = writable::MakeLink,
                                             .rename = writable::Rename,
                                             .link = writable::HardLink,
                                             .open = writable::Open,
                                             .read = writable::Read,
                                             .write = writable::Write,
                                             .flush = writable::Flush,
                                             .release = writable::Release,
                                             .fsync = writable::Sync,
                                             .opendir = writable::OpenDirectory,
                                             .releasedir = writable::ReleaseDirectory,
                                             .statfs = writable::StatFileSystem,
                                             .create = writable::Create,
                                             .readdirplus = writable::List};
  return kOperations;
}

}  // namespace warmset::fuse
