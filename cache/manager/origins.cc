#include "cache/manager/origins.h"

#include <atomic>

#include "base/config/scheme.h"
#include "cache/origin/composite.h"
#include "cache/origin/mutator.h"
#include "cache/origin/open.h"
#include "cache/origin/stored_attributes.h"

namespace warmset::manager {

// Wraps one source of one volume, and applies its sharing scope, bandwidth limit and `attributes`.
class Origins::ScopedOrigin : public origin::Origin {
 public:
  ScopedOrigin(std::unique_ptr<Origin> inner, std::string scope, std::string volume_id,
               std::shared_ptr<origin::BandwidthLimiter> bandwidth)
      : inner_(std::move(inner)),
        scope_(std::move(scope)),
        volume_id_(std::move(volume_id)),
        bandwidth_(std::move(bandwidth)) {}

  absl::Status List(const origin::ListOptions& options, const origin::PageSink& sink) override {
    if (!stored_attributes_) return inner_->List(options, sink);
    return origin::ListWithStoredAttributes(*inner_, options, sink, Clock::Real());
  }

  absl::StatusOr<origin::Entry> Stat(const std::string& key, const std::stop_token& stop) override {
    ASSIGN_OR_RETURN(const origin::Entry entry, inner_->Stat(key, stop));
    return stored_attributes_ ? inner_->WithStoredAttributes(entry, stop) : entry;
  }

  absl::Status Read(const origin::Object& object, std::uint64_t offset, std::span<char> out,
                    std::stop_token stop) override {
    RETURN_IF_ERROR(AwaitBandwidth(out.size(), stop));
    return inner_->Read(object, offset, out, std::move(stop));
  }

  absl::Status Stream(const origin::Object& object, std::uint64_t offset, std::size_t size,
                      origin::Destination& destination, const std::stop_token& stop) override {
    RETURN_IF_ERROR(AwaitBandwidth(size, stop));
    return inner_->Stream(object, offset, size, destination, stop);
  }

  // No scope has a line break in it.
  std::string Locate(std::string_view key) const override {
    return scope_ + '\n' + inner_->Locate(key);
  }

  void SetCredentials(const Credentials& credentials) override {
    inner_->SetCredentials(credentials);
  }

  origin::Mutator* mutator() override { return inner_->mutator(); }

  void ShowStoredAttributes(bool show) { stored_attributes_ = show; }

 private:
  absl::Status AwaitBandwidth(std::size_t bytes, const std::stop_token& stop) {
    const bool granted = !bandwidth_ || bandwidth_->Take(volume_id_, bytes, stop);
    return granted ? absl::OkStatus() : absl::CancelledError("stopped");
  }

  const std::unique_ptr<Origin> inner_;
  const std::string scope_;
  const std::string volume_id_;
  const std::shared_ptr<origin::BandwidthLimiter> bandwidth_;
  std::atomic<bool> stored_attributes_ = false;
};

namespace {

// The identity that the administrator has configured for reading this origin.
std::string RoleOf(const OriginConfig& config) {
  const OriginConfig::Account account = config.read_as.value_or(OriginConfig::Account());
  return fmt::format("{}\n{}\n{}\n{}:{}", static_cast<int>(config.credentials_mode),
                     config.role_arn, config.user, account.uid, account.gid);
}

}  // namespace

absl::StatusOr<Origins::VolumeOrigin> Origins::Open(const std::string& volume_id,
                                                    const Spec& spec) {
  std::erase_if(open_, [](const auto& entry) { return entry.second.expired(); });
  const std::vector<Dataset::Part>& parts = spec.dataset.parts;
  std::shared_ptr<Opened> opened = open_[volume_id].lock();
  if (!opened) {
    ASSIGN_OR_RETURN(opened, OpenNew(volume_id, spec));
    open_[volume_id] = opened;
  }
  if (opened->parts.size() != parts.size()) {
    return absl::InvalidArgumentError("the source of a volume cannot be changed");
  }

  VolumeOrigin result{.origin = {opened, opened->whole.get()},
                      .admission = {.refresh = spec.dataset.options.refresh.on_start,
                                    .as_of = spec.dataset.options.pin.as_of}};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    opened->parts[i]->SetCredentials(spec.credentials[i]);
    // A writable volume fetches them for each name that is looked up.
    opened->parts[i]->ShowStoredAttributes(spec.dataset.options.stored_attributes &&
                                           !spec.dataset.writable);
    result.admission.parts.push_back({.name = parts[i].source.name,
                                      .origin = opened->parts[i],
                                      .credentials = spec.credentials[i],
                                      .role = RoleOf(parts[i].origin),
                                      .local = SchemeOf(parts[i].source.url).mounted_on_node});
  }
  return result;
}

absl::StatusOr<std::shared_ptr<Origins::Opened>> Origins::OpenNew(const std::string& volume_id,
                                                                  const Spec& spec) {
  auto opened = std::make_shared<Opened>();
  std::map<std::string, origin::Directory> directories;
  for (std::size_t i = 0; i < spec.dataset.parts.size(); ++i) {
    const Dataset::Part& part = spec.dataset.parts[i];
    OriginConfig config = part.origin;
    config.writable &= spec.dataset.writable;
    ASSIGN_OR_RETURN(auto inner,
                     origin::Open(part.source.url, config, spec.credentials[i], Clock::Real()));
    const auto uploads = BandwidthOf(part.origin, Direction::kUpload);
    if (origin::Mutator* const mutator = inner->mutator(); mutator != nullptr && uploads) {
      mutator->SetBandwidthLimit(
          std::bind_front(&origin::BandwidthLimiter::Take, uploads, volume_id));
    }
    opened->parts.push_back(std::make_shared<ScopedOrigin>(
        std::move(inner), part.scope, volume_id, BandwidthOf(part.origin, Direction::kRead)));
    const std::string& path = part.source.url.path;
    directories[part.source.name] = {opened->parts.back(), path.substr(path.rfind('/') + 1)};
  }
  if (directories.contains("")) {
    opened->whole = opened->parts[0];
  } else {
    opened->whole = origin::JoinAsDirectories(std::move(directories));
  }
  return opened;
}

std::shared_ptr<origin::BandwidthLimiter> Origins::BandwidthOf(const OriginConfig& config,
                                                               Direction direction) {
  if (config.bytes_per_second == 0) return nullptr;
  std::shared_ptr<origin::BandwidthLimiter>& bandwidth = bandwidths_[{config.prefix, direction}];
  if (!bandwidth) {
    bandwidth = std::make_shared<origin::BandwidthLimiter>(config.bytes_per_second, Clock::Real());
  }
  return bandwidth;
}

}  // namespace warmset::manager
