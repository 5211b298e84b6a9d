#pragma once

#include "base/status.h"
#include "cache/origin/mutator.h"

namespace warmset::origin {

// Makes the calling thread, and no other, use files as `account`. Being the process's own user and
// group takes nothing, and then it has the process's other groups too.
//   PermissionDenied: the process lacks the capabilities SETUID and SETGID.
absl::Status Become(const Caller& account);

// The process's own user and group.
Caller OwnAccount();

}  // namespace warmset::origin
