// A mount with a scratch layer is cached by the kernel as a read-only one is, and has no OPEN
// either: only this mount changes the layer. Without a handler for CREATE, the kernel sends MKNOD.
// Without one for FSYNC it reports success, which is true for as long as the layer lives.
//
// A change runs on the worker that received it, even while it waits for the origin. That holds up
// only the layer's own pod, and the session starts more workers.

#include <sys/stat.h>

#include "cache/scratch/layer.h"
#include "fuse/server/changes.h"
#include "fuse/server/operations.h"
#include "fuse/server/read_handlers.h"

namespace warmset::fuse {
namespace {
namespace layered {

using scratch::Attempt;
using scratch::Layer;
using volume::Attributes;

scratch::MergedView& ViewOf(Dispatcher& dispatcher) { return dispatcher.layer()->view(); }
using Handlers = ReadHandlers<ViewOf>;

// Returns the result of `change`. The attempt's stop is requested if the caller is killed.
template <typename Change>
auto RunChange(fuse_req_t request, const Change& change) {
  Dispatcher& dispatcher = DispatcherOf(request);
  const std::shared_ptr<Dispatcher::Wait> wait = dispatcher.BeginWait();
  const fuse_ctx& context = *fuse_req_ctx(request);
  const Attempt attempt{.caller = {context.uid, context.gid},
                        .repeated = Dispatcher::Current().repeated,
                        .stop = wait->stop.get_token()};
  return wait->Begin() ? change(*dispatcher.layer(), attempt)
                       : absl::CancelledError("its process was killed");
}

void Reply(fuse_req_t request, const absl::Status& status) {
  ReplyStatus(request, status, Requester::kWriter);
}

void ReplyMade(fuse_req_t request, const absl::StatusOr<Attributes>& made) {
  if (!made.ok()) return Reply(request, made.status());
  const fuse_entry_param entry = EntryOf(*made);
  fuse_reply_entry(request, &entry);
}

void Init(void* dispatcher, fuse_conn_info* connection) {
  Operations().init(dispatcher, connection);
  connection->max_background = connection->congestion_threshold = kWritableBackgroundRequests;
}

void Create(fuse_req_t request, scratch::Name name, mode_t mode, const char* link_target = "") {
  ReplyMade(request, RunChange(request, [&](Layer& layer, const Attempt& attempt) {
              return layer.Create(name, mode, link_target, attempt);
            }));
}

void MakeNode(fuse_req_t request, fuse_ino_t directory, const char* name, mode_t mode,
              dev_t /*device*/) {
  if (S_ISREG(mode) || S_ISFIFO(mode) || S_ISSOCK(mode))
    return Create(request, {directory, name}, mode);
  fuse_reply_err(request, EPERM);
}

void MakeDirectory(fuse_req_t request, fuse_ino_t directory, const char* name, mode_t mode) {
  Create(request, {directory, name}, S_IFDIR | (mode & ALLPERMS));
}

void MakeLink(fuse_req_t request, const char* target, fuse_ino_t directory, const char* name) {
  Create(request, {directory, name}, S_IFLNK | ACCESSPERMS, target);
}

void HardLink(fuse_req_t request, fuse_ino_t file, fuse_ino_t directory, const char* name) {
  ReplyMade(request, RunChange(request, [&](Layer& layer, const Attempt& attempt) {
              return layer.Link(file, {directory, name}, attempt);
            }));
}

void Remove(fuse_req_t request, fuse_ino_t directory, const char* name) {
  Reply(request, RunChange(request, [&](Layer& layer, const Attempt& attempt) {
          return layer.Remove({directory, name}, attempt);
        }));
}

// The kernel itself enforces RENAME_NOREPLACE.
void Rename(fuse_req_t request, fuse_ino_t directory, const char* name, fuse_ino_t new_directory,
            const char* new_name, unsigned flags) {
  if (!CheckRenameFlags(request, flags)) return;
  Reply(request, RunChange(request, [&](Layer& layer, const Attempt& attempt) {
          return layer.Rename({directory, name}, {new_directory, new_name}, attempt);
        }));
}

void SetAttributes(fuse_req_t request, fuse_ino_t inode, struct stat* wanted, int fields,
                   fuse_file_info* /*file*/) {
  const absl::StatusOr<Attributes> changed =
      RunChange(request, [&](Layer& layer, const Attempt& attempt) {
        return layer.SetAttributes(inode, SizeChangeOf(*wanted, fields),
                                   AttributeChangeOf(*wanted, fields), attempt.stop);
      });
  changed.ok() ? ReplyAttributes(request, changed) : Reply(request, changed.status());
}

void Write(fuse_req_t request, fuse_ino_t file, const char* data, std::size_t size, off_t offset,
           fuse_file_info* /*file*/) {
  const absl::Status status = RunChange(request, [&](Layer& layer, const Attempt& attempt) {
    return layer.Write(file, offset, {data, size}, attempt.stop);
  });
  if (!status.ok()) return Reply(request, status);
  fuse_reply_write(request, size);
}

void StatFileSystem(fuse_req_t request, fuse_ino_t /*inode*/) {
  scratch::Storage& storage = DispatcherOf(request).layer()->storage();
  storage.DeleteOrphans().IgnoreError();
  ReplyFileSystem(request, storage.FreeBytes(), storage.limit_bytes() - storage.FreeBytes());
}

}  // namespace layered
}  // namespace

const fuse_lowlevel_ops& ScratchOperations() {
  static const fuse_lowlevel_ops kOperations{.init = layered::Init,
                                             .lookup = layered::Handlers::Lookup,
                                             .getattr = layered::Handlers::GetAttributes,
                                             .setattr = layered::SetAttributes,
                                             .readlink = layered::Handlers::ReadLink,
                                             .mknod = layered::MakeNode,
                                             .mkdir = layered::MakeDirectory,
                                             .unlink = layered::Remove,
                                             .rmdir = layered::Remove,
                                             .symlink = layered::MakeLink,
                                             .rename = layered::Rename,
                                             .link = layered::HardLink,
                                             .open = Operations().open,
                                             .read = layered::Handlers::Read,
                                             .write = layered::Write,
                                             .opendir = Operations().opendir,
                                             .statfs = layered::StatFileSystem,
                                             .readdirplus = layered::Handlers::List};
  return kOperations;
}

}  // namespace warmset::fuse
