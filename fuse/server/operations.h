#pragma once

struct fuse_lowlevel_ops;

namespace warmset::fuse {

// The handlers of a read-only mount. Their user data is the Dispatcher.
const fuse_lowlevel_ops& Operations();

// The handlers of a writable mount, whose Dispatcher has a writer.
const fuse_lowlevel_ops& WritableOperations();

// The handlers of a mount whose Dispatcher has a scratch layer.
const fuse_lowlevel_ops& ScratchOperations();

}  // namespace warmset::fuse
