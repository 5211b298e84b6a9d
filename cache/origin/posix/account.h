#pragma once

#include "base/status.h"
#include "cache/origin/mutator.h"

namespace warmset::origin {

// Makes the calling thread, and no other, access files as `account`. Acting as the process's own
// user and group needs no capability, and restores the process's supplementary groups.
//   PermissionDenied: the process lacks the capabilities SETUID and SETGID.
absl::Status ActAs(const Caller& account);

// The process's own user and group.
Caller OwnAccount();

}  // namespace warmset::origin
