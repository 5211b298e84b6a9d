#include "cache/origin/posix/account.h"

#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace warmset::origin {
namespace {

std::vector<std::uint32_t> OwnGroups() {
  std::vector<std::uint32_t> groups(std::max(getgroups(0, nullptr), 0));
  groups.resize(std::max(getgroups(static_cast<int>(groups.size()), groups.data()), 0));
  return groups;
}

}  // namespace

Caller OwnAccount() { return {geteuid(), getegid()}; }

absl::Status ActAs(const Caller& account) {
  thread_local const std::vector<std::uint32_t> own_groups = OwnGroups();
  thread_local bool changed = false;
  const bool own = account.uid == geteuid() && account.gid == getegid();
  if (own && !changed) return absl::OkStatus();

  // The C library's setgroups would change every thread.
  const std::vector<std::uint32_t>& groups = own ? own_groups : account.groups;
  if (syscall(SYS_setgroups, groups.size(), groups.data()) == 0) {
    changed = true;
    setfsgid(account.gid);
    setfsuid(account.uid);
    // setfsgid and setfsuid report no errors. They return the previous id, so a second call shows
    // whether the first worked.
    if (static_cast<gid_t>(setfsgid(account.gid)) == account.gid &&
        static_cast<uid_t>(setfsuid(account.uid)) == account.uid) {
      return absl::OkStatus();
    }
  }
  return Error(Code::kPermissionDenied,
               "cannot act as {}:{}: readAs needs the capabilities SETUID and SETGID, and so does "
               "writing on behalf of other users",
               account.uid, account.gid);
}

}  // namespace warmset::origin
