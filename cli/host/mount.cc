#include "cli/host/mount.h"

#include <sys/stat.h>
#include <sys/vfs.h>

#include <cstdlib>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "base/clock.h"
#include "base/config/config_file.h"
#include "base/config/scheme.h"
#include "base/config/units.h"
#include "base/log.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cache/manager/spec.h"
#include "cache/manager/staging_directories.h"
#include "cache/manager/tiers.h"
#include "cli/host/env_file.h"
#include "fuse/mount/control.h"
#include "fuse/mount/mount_table.h"
#include "fuse/sidecar/supervisor.h"

namespace warmset::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kDefaultCacheBytes = 10 * kGiB;
constexpr std::uint64_t kMinCacheBytes = 8 * kMiB;
constexpr std::uint32_t kStopRetrySeconds = 20;
constexpr std::size_t kMaxMountNameBytes = 1500;  // The kernel takes one page of options.

std::string ShortHash(std::string_view text) { return ToHex(Sha256(text).substr(0, 8)); }

// The server does not follow symbolic links below an origin's prefix. If the prefix is the root,
// the user chose the whole path, so its links are resolved here.
absl::StatusOr<SourceUrl> WithoutLinks(const SourceUrl& source, const OriginConfig& origin) {
  if (!SchemeOf(source).mounted_on_node || !origin.prefix.path.empty()) return source;
  std::error_code error;
  const fs::path path = fs::canonical("/" + source.path, error);
  return error ? source : SourceUrl::Parse(source.scheme + "://" + path.native());
}

// The server would deadlock if it read a source through its own mount.
absl::Status CheckNoOverlap(const node::VolumeSpec& spec, const std::string& mount_path) {
  ASSIGN_OR_RETURN(const auto sources, ParseSources(spec.options().at("source")));
  for (const NamedSource& source : sources) {
    if (!SchemeOf(source.url).mounted_on_node) continue;
    const SourceUrl mount{.scheme = source.url.scheme, .path = mount_path.substr(1)};
    if (source.url.Covers(mount) || mount.Covers(source.url)) {
      return Error(Code::kInvalidArgument, "cannot mount on {}: it overlaps the source {}",
                   mount_path, source.url.ToString());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<node::VolumeSpec> SpecFromFlags(const MountFlags& flags, const Config& config) {
  node::VolumeSpec spec;
  ASSIGN_OR_RETURN(std::vector<NamedSource> sources, ParseSources(flags.source));
  for (const std::string& setting : flags.settings) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) {
      return Error(Code::kInvalidArgument, "--set {}: expected key=value", Quote(setting));
    }
    std::string key = ToLower(Trim(std::string_view(setting).substr(0, equals)));
    if (key.starts_with(kAnnotationPrefix)) key.erase(0, kAnnotationPrefix.size());
    if (key == "source" || key == "secret" || key == "service-account") {
      return Error(
          Code::kInvalidArgument,
          "--set {}: here the source is the first argument, and the credentials are taken from "
          "the environment, such as AWS_PROFILE or AWS_ACCESS_KEY_ID",
          key);
    }
    (*spec.mutable_options())[Printable(key)] = Printable(Trim(setting.substr(equals + 1)));
  }

  std::string endpoints;
  for (NamedSource& source : sources) {
    ASSIGN_OR_RETURN(const OriginConfig origin, FindOrigin(config, source.url, ""));
    ASSIGN_OR_RETURN(source.url, WithoutLinks(source.url, origin));
    ASSIGN_OR_RETURN(const Credentials credentials,
                     Credentials::FromEnvironment(source.url.scheme));
    credentials.CopyTo((*spec.mutable_keys())[source.name]);
    endpoints += origin.endpoint + " ";
    // The same container's name in another account is another volume.
    const auto add_account = SchemeOf(source.url).add_account;
    if (add_account != nullptr && origin.prefix.authority.empty())
      add_account(source.url, credentials);
  }
  (*spec.mutable_options())["source"] = FormatSources(sources);
  // Derive the id from the sources, so that mounting them again reuses their index.
  spec.set_id(ShortHash(endpoints + FormatSources(sources)));
  spec.set_asks_to_write(flags.writable);
  ASSIGN_OR_RETURN(const manager::Spec resolved, manager::ResolveSpec(spec, config));
  // Each time has an index of its own, which keeps its first listing.
  if (const std::optional<absl::Time>& as_of = resolved.dataset.options.pin.as_of)
    spec.set_id(ShortHash(spec.id() + FormatAsOf(as_of)));
  if (flags.writable && !resolved.dataset.writable) {
    return absl::InvalidArgumentError(
        "--writable: the source's origin in --config is not writable");
  }
  return spec;
}

absl::StatusOr<std::string> DefaultCacheDirectory(const std::string& volume_id) {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache != nullptr && *cache != '\0')
    return fmt::format("{}/warmset/mounts/{}", cache, volume_id);
  if (home != nullptr && *home != '\0')
    return fmt::format("{}/.cache/warmset/mounts/{}", home, volume_id);
  return absl::InvalidArgumentError("HOME is not set, so --cache-dir is needed");
}

// A host's state directory is on its first tier. After a change of the tiers, the mount keeps its
// previous one for as long as that has unsent files.
std::string StateDirectoryOnTier(const std::string& tier, const std::string& volume_id) {
  const absl::StatusOr<std::string> own = DefaultCacheDirectory(volume_id);
  if (!own.ok()) return tier;
  const std::string record = *own + ".tier";
  std::string previous = ReadFile(record).value_or(tier);
  if (previous != tier && manager::StagingDirectories({}, previous).Unsent(volume_id).files > 0)
    return previous;
  MakeDirectories(fs::path(record).parent_path()).IgnoreError();
  ReplaceFile(record, fs::absolute(tier).string()).IgnoreError();
  return tier;
}

// Uses the configured tiers, unless there are none or --cache-dir or --cache-size is given.
absl::Status ChooseCacheLocation(const MountFlags& flags, const Config& config,
                                 const std::string& volume_id, handover::ServerSetup& setup) {
  std::string directory = flags.cache_directory;
  if (config.tiers.empty() || !flags.cache_directory.empty() || !flags.cache_size.empty()) {
    const absl::StatusOr<std::uint64_t> bytes =
        flags.cache_size.empty() ? kDefaultCacheBytes : ParseBytes(flags.cache_size);
    if (!bytes.ok()) return Annotate(bytes.status(), "--cache-size");
    if (*bytes < kMinCacheBytes) {
      return Error(Code::kInvalidArgument, "--cache-size: {} is under the minimum size, {}",
                   FormatBytes(*bytes), FormatBytes(kMinCacheBytes));
    }
    setup.set_cache_bytes(*bytes);
  } else {
    for (const store::DiskOptions& disk : manager::FindDisks(config.tiers)) {
      if (directory.empty() && !disk.only_when_named) directory = fs::path(disk.path).parent_path();
    }
    if (flags.writable && !directory.empty())
      directory = StateDirectoryOnTier(directory, volume_id);
  }
  if (directory.empty()) {
    ASSIGN_OR_RETURN(directory, DefaultCacheDirectory(volume_id));
  }
  setup.set_state_folder(fs::weakly_canonical(fs::absolute(directory)));
  return absl::OkStatus();
}

// Removes any dead mount that a killed `warmset mount` left, and returns the directory's real path.
absl::StatusOr<std::string> ClearMountPoint(const std::string& directory) {
  ASSIGN_OR_RETURN(const std::optional<fuse::MountEntry> mounted, fuse::FindMount(directory));
  if (mounted) {
    struct statfs ignored{};  // Unlike stat, this is never answered from a cache.
    if (statfs(directory.c_str(), &ignored) == 0 || errno != ENOTCONN) {
      return Error(Code::kAlreadyExists, "{} is already mounted on {}", mounted->source, directory);
    }
    RETURN_IF_ERROR(fuse::Unmount(directory));
  }
  std::error_code error;
  const fs::path path = fs::canonical(directory, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot mount on " + directory);
  if (!fs::is_directory(path, error)) {
    return Error(Code::kInvalidArgument, "cannot mount on {}: it is not a directory", directory);
  }
  return path.native();
}

// Retries briefly, since the server of a mount that has just ended may still hold the lock.
absl::StatusOr<Fd> LockCache(const std::string& directory, const std::stop_token& stop) {
  RETURN_IF_ERROR(MakeDirectories(directory));
  const absl::Time deadline = Clock::Real().Now() + absl::Seconds(2);
  do {
    absl::StatusOr<Fd> lock = TryLockFile(directory + "/serving.lock");
    if (!absl::IsUnavailable(lock.status())) return lock;
  } while (Clock::Real().Now() < deadline && Clock::Real().SleepFor(absl::Milliseconds(20), stop));
  return Error(Code::kUnavailable,
               "another warmset mount is using the cache in {}; give this one its own --cache-dir",
               directory);
}

// Returns the size of the mount's scratch layer, or 0.
absl::StatusOr<std::uint64_t> Prepare(const std::string& address, const std::string& volume_id,
                                      std::uint64_t revision, const std::stop_token& stop) {
  node::ControlRequest request;
  request.mutable_prepare()->set_volume_id(volume_id);
  request.mutable_prepare()->set_revision(revision);
  absl::StatusOr<node::ControlReply> reply;
  do {
    reply =
        fuse::CallServer({.address = address, .timeout = absl::Minutes(1), .stop = stop}, request);
  } while (ReasonOf(reply.status()) == Reason::kStillListing);
  RETURN_IF_ERROR(reply.status());
  if (!reply->warning().empty()) LogWarning("{}", reply->warning());
  return reply->scratch_bytes();
}

absl::Status UnmountIfOurs(const fuse::Connection& connection, const std::string& path) {
  if (!connection.Alive()) return absl::OkStatus();
  // Someone may have detached this mount and mounted another in its place.
  ASSIGN_OR_RETURN(const std::optional<fuse::MountEntry> mounted, fuse::FindMount(path));
  if (!mounted || mounted->device != connection.mount_device) return absl::OkStatus();
  // Abort first, so that no request keeps waiting for the origin. This works only for root.
  fuse::Abort(path).IgnoreError();
  return fuse::Unmount(path);
}

absl::Status SendAndUnmount(const fuse::Connection& connection, const std::string& path,
                            const std::string& address) {
  const auto sync = [&](bool skip_open_files, std::uint32_t retry_seconds) {
    node::ControlRequest request;
    request.mutable_sync()->set_volume_id(connection.volume_id);
    request.mutable_sync()->set_skip_open_files(skip_open_files);
    request.mutable_sync()->set_retry_seconds(retry_seconds);
    return fuse::CallServer({.address = address}, request).status();
  };
  // First let the writers that wait in close finish. Unmounting then ends the others, as if they
  // had been killed, so that none of them replaces a whole file with a part of one.
  const bool reachable = !connection.Alive() || sync(true, kStopRetrySeconds).ok();
  RETURN_IF_ERROR(UnmountIfOurs(connection, path));
  // Only root can end a connection that has open files. Those files stay unsent.
  const bool has_open_files = connection.Alive();
  absl::Status status = sync(has_open_files, reachable ? kStopRetrySeconds : 0);
  if (status.ok() && has_open_files) {
    node::ControlRequest request;
    request.mutable_report();
    ASSIGN_OR_RETURN(const node::ControlReply reply,
                     fuse::CallServer({.address = address}, request));
    for (const node::VolumeReport& volume : reply.report().volumes()) {
      if (volume.unsent_files() == 0) continue;
      status = Error(Code::kUnavailable, Reason::kUnsentFiles, "{} files are still being written",
                     volume.unsent_files());
    }
  }
  return Annotate(status, "mount the source again, with the same cache, to send what is left");
}

}  // namespace

absl::Status RunMount(const MountFlags& flags, const std::function<absl::Status()>& on_mounted,
                      const std::stop_token& stop) {
  if (!flags.env_file.empty()) RETURN_IF_ERROR(LoadEnvFile(flags.env_file));
  handover::ServerSetup setup;
  setup.set_on_host(true);
  setup.set_own_replay(flags.own_replay);
  if (!flags.config_file.empty()) {
    ASSIGN_OR_RETURN(const ConfigFile file, ReadConfigFile(flags.config_file));
    setup.set_config_yaml(file.text);
  }
  ASSIGN_OR_RETURN(const Config config, manager::LoadConfig(setup.config_yaml(), /*on_host=*/true));
  ASSIGN_OR_RETURN(const node::VolumeSpec spec, SpecFromFlags(flags, config));
  ASSIGN_OR_RETURN(const std::string path, ClearMountPoint(flags.directory));
  RETURN_IF_ERROR(CheckNoOverlap(spec, path));
  RETURN_IF_ERROR(ChooseCacheLocation(flags, config, spec.id(), setup));
  if ((setup.state_folder() + "/").starts_with(path + "/")) {
    return Error(Code::kInvalidArgument, "the mount on {} would hide its own cache, in {}", path,
                 setup.state_folder());
  }

  ASSIGN_OR_RETURN(Fd lock, LockCache(setup.state_folder(), stop));
  const std::string address = HostControlAddress(path);
  absl::StatusOr<Fd> control = Listen(address);
  if (!control.ok()) return Annotate(control.status(), "another warmset mount is using {}", path);
  ASSIGN_OR_RETURN(const auto holder, fuse::Holder::Join("", fuse::Holder::Role::kSidecar));
  node::DesiredState desired;
  *desired.add_volumes() = spec;
  const std::uint64_t revision = holder->SetDesired(std::move(desired));
  setup.set_memory_folder("/dev/shm/warmset-" + fuse::UniqueName());
  const absl::Cleanup free_memory = [&] { RemoveTree(setup.memory_folder()).IgnoreError(); };
  const sidecar::Supervisor supervisor(*holder, setup, std::move(lock), *std::move(control));
  ASSIGN_OR_RETURN(const std::uint64_t scratch_bytes, Prepare(address, spec.id(), revision, stop));

  const std::string& source = flags.list_as_typed ? flags.source : spec.options().at("source");
  ASSIGN_OR_RETURN(const auto connection,
                   fuse::Mount({.volume_id = spec.id(),
                                .source = source.substr(0, kMaxMountNameBytes),
                                .writable = flags.writable || scratch_bytes > 0,
                                .scratch_bytes = scratch_bytes,
                                .allow_other = flags.allow_other},
                               path));
  holder->Add(connection);
  LogInfo("{} is mounted on {}", source, path);
  absl::Status status = on_mounted();
  while (status.ok() && Clock::Real().SleepFor(absl::Milliseconds(200), stop) &&
         connection->Alive()) {
  }
  status.Update(flags.writable ? SendAndUnmount(*connection, path, address)
                               : UnmountIfOurs(*connection, path));
  return status;
}

std::string HostControlAddress(const std::string& mount_path) {
  return "@warmset/" + ShortHash(mount_path);
}

}  // namespace warmset::cli
