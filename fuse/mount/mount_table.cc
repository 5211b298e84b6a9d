#include "fuse/mount/mount_table.h"

#include <sys/sysmacros.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <ranges>

#include "base/files.h"
#include "base/text.h"

namespace warmset::fuse {
namespace {

unsigned ToNumber(std::string_view text, int base = 10) {
  unsigned number = 0;
  std::from_chars(text.begin(), text.end(), number, base);
  return number;
}

// The kernel writes a space, a tab, a newline and a backslash in octal, as in "\040".
std::string Unescape(std::string_view field) {
  std::string text;
  for (std::size_t at = 0; at < field.size(); ++at) {
    if (field[at] == '\\' && at + 3 < field.size()) {
      text += static_cast<char>(ToNumber(field.substr(at + 1, 3), 8));
      at += 3;
    } else {
      text += field[at];
    }
  }
  return text;
}

// ID PARENT MAJOR:MINOR ROOT PATH OPTIONS [TAG...] - TYPE SOURCE SUPERBLOCK_OPTIONS
std::optional<MountEntry> ParseLine(std::string_view line) {
  const std::vector<std::string_view> fields = Split(line, " ");
  if (fields.size() < 10) return std::nullopt;
  const auto dash = std::find(fields.begin() + 6, fields.end(), "-");
  if (fields.end() - dash < 4 || dash[1] != kMountType) return std::nullopt;

  const std::vector<std::string_view> device = Split(fields[2], ":");
  MountEntry entry{.path = Unescape(fields[4]),
                   .source = Unescape(dash[2]),
                   .device = makedev(ToNumber(device.front()), ToNumber(device.back())),
                   .whole = fields[3] == "/"};
  constexpr std::string_view kOwner = "user_id=";
  for (const std::string_view option : Split(dash[3], ",")) {
    if (option.starts_with(kOwner)) entry.owner = ToNumber(option.substr(kOwner.size()));
    entry.writable |= option == "rw";
  }
  return entry;
}

}  // namespace

std::vector<MountEntry> ParseMountTable(std::string_view mountinfo) {
  std::vector<MountEntry> mounts;
  for (const std::string_view line : Split(mountinfo, "\n")) {
    if (std::optional<MountEntry> entry = ParseLine(line)) mounts.push_back(*std::move(entry));
  }
  return mounts;
}

absl::StatusOr<std::vector<MountEntry>> ListMounts() {
  ASSIGN_OR_RETURN(const std::string mountinfo, ReadFile("/proc/thread-self/mountinfo"));
  return ParseMountTable(mountinfo);
}

absl::StatusOr<std::optional<MountEntry>> FindMount(const std::string& path) {
  std::error_code error;
  std::filesystem::path wanted = std::filesystem::absolute(path, error).lexically_normal();
  if (!wanted.has_filename()) wanted = wanted.parent_path();
  wanted = std::filesystem::canonical(wanted.parent_path(), error) / wanted.filename();
  if (error) return std::nullopt;  // The parent directory does not exist.

  ASSIGN_OR_RETURN(const std::vector<MountEntry> mounts, ListMounts());
  for (const MountEntry& mount : std::views::reverse(mounts)) {
    if (mount.path == wanted.native()) return mount;
  }
  return std::nullopt;
}

}  // namespace warmset::fuse
