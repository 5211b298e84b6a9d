#include "cli/host/fstab.h"

#include <algorithm>
#include <array>

#include "base/config/names.h"
#include "base/text.h"

namespace warmset::cli {
namespace {

// Options that are meant for mount(8) or systemd, or that request the default behaviour. `rw` is
// ignored because mount(8) adds it to any line without `ro`, so it does not show that the user
// wants to write.
constexpr auto kIgnoredOptions = std::to_array<std::string_view>(
    {"defaults", "auto", "noauto", "user", "nouser", "users", "_netdev", "nofail", "comment", "rw",
     "exec", "async", "nosuid", "nodev", "noatime", "nodiratime", "relatime",
     "default_permissions"});

constexpr auto kSwitches = std::to_array<std::string_view>({"ro", "writable", "allow_other"});
constexpr auto kValued =
    std::to_array<std::string_view>({"cache-dir", "cache-size", "config", "env-file"});
constexpr std::array kValuedFlags = {&MountFlags::cache_directory, &MountFlags::cache_size,
                                     &MountFlags::config_file, &MountFlags::env_file};

// As in mount(8), a comma between double quotes is part of a value.
absl::StatusOr<std::vector<std::string>> SplitOptions(std::string_view text) {
  std::vector<std::string> options(1);
  bool quoted = false;
  for (const char c : text) {
    if (c == '"') {
      quoted = !quoted;
    } else if (c == ',' && !quoted) {
      options.emplace_back();
    } else {
      options.back() += c;
    }
  }
  if (quoted) return absl::InvalidArgumentError("a quote in the options is not closed");
  std::erase(options, "");
  return options;
}

absl::Status UnsupportedOption(std::string_view word) {
  if (word == "noexec") {
    return absl::InvalidArgumentError("noexec is not supported; after `user`, add `exec`");
  }
  if (word == "remount") {
    return absl::InvalidArgumentError("remount is not supported; unmount it, and mount it again");
  }
  return UnknownWord(word, kSwitches, "key=value");
}

}  // namespace

absl::StatusOr<MountFlags> ParseFstabOptions(std::string_view text) {
  ASSIGN_OR_RETURN(const std::vector<std::string> options, SplitOptions(text));
  MountFlags flags;
  bool read_only = false;
  for (const std::string& option : options) {
    const std::size_t equals = option.find('=');
    const std::string key = ToLower(option.substr(0, equals));
    if (key.starts_with("x-") || std::ranges::count(kIgnoredOptions, key) > 0) continue;

    if (const auto valued = std::ranges::find(kValued, key); valued != kValued.end()) {
      std::string& value = flags.*kValuedFlags.at(valued - kValued.begin());
      value = equals == std::string::npos ? "" : option.substr(equals + 1);
      if (value.empty()) return Error(Code::kInvalidArgument, "{} needs a value", key);
    } else if (equals != std::string::npos) {
      if (std::ranges::count(kSwitches, key) > 0) {
        return Error(Code::kInvalidArgument, "{} takes no value", key);
      }
      if (Nearest(key, kValued, /*max_edits=*/2)) return UnknownKey(key, kValued);
      flags.settings.push_back(option);
    } else if (key == "ro") {
      read_only = true;
    } else if (key == "writable") {
      flags.writable = true;
    } else if (key == "allow_other") {
      flags.allow_other = true;
    } else {
      return UnsupportedOption(key);
    }
  }
  if (read_only && flags.writable) {
    return absl::InvalidArgumentError("ro and writable contradict each other");
  }
  const auto is_scratch = [](const std::string& setting) {
    return ToLower(setting).starts_with("scratch=");
  };
  if (read_only && std::ranges::any_of(flags.settings, is_scratch))
    return absl::InvalidArgumentError("ro and scratch contradict each other");
  return flags;
}

}  // namespace warmset::cli
