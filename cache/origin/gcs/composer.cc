#include "cache/origin/gcs/composer.h"

#include <algorithm>

#include "base/json_fields.h"
#include "cache/origin/gcs/reply.h"

namespace warmset::origin {
namespace {

constexpr std::size_t kMaxSources = 32;
// The last digits of a scratch name number the parts, and then the objects that join some of them.
constexpr std::size_t kPartDigits = 4;
constexpr std::size_t kMaxObjectsOfUpload = 1 << (4 * kPartDigits);

}  // namespace

std::string GcsComposer::NameOfPart(const std::string& id, std::size_t number) const {
  return fmt::format("{}{}{:0{}x}", root_, id, number, kPartDigits);
}

absl::Status GcsComposer::DisableIfRefused(absl::Status deletion) {
  if (!deletion.ok() && !IsTransient(deletion) && !absl::IsCancelled(deletion)) enabled_ = false;
  return deletion;
}

absl::StatusOr<std::string> GcsComposer::Begin(const std::string& /*name*/,
                                               const Metadata& metadata,
                                               const std::stop_token& stop) {
  if (!PropertyOf(metadata, kGcsKmsKey).empty())
    return FileError(EOPNOTSUPP, "its parts would not be encrypted with its own key");
  const std::string name = NewScratchName();
  // There is no such object, but credentials that could not delete the parts are refused anyway.
  RETURN_IF_ERROR(DisableIfRefused(bucket_.Delete(root_ + name, std::nullopt, stop)));
  return name.substr(0, name.size() - kPartDigits);
}

absl::StatusOr<std::string> GcsComposer::PutPart(const Target& target, std::size_t index,
                                                 const Upload& upload, ByteRange range,
                                                 const std::stop_token& stop) {
  const std::string name = NameOfPart(target.id, index);
  const Call content = WithBody({.stop = stop}, upload, range.offset, range.size);
  ASSIGN_OR_RETURN(const std::string generation, client_.UploadAtOnce(name, content, {}, {}));
  return generation + " " + name;
}

absl::StatusOr<std::string> GcsComposer::CopyPart(const Target& /*target*/, std::size_t /*index*/,
                                                  const Object& original, ByteRange /*range*/,
                                                  const std::stop_token& /*stop*/) {
  return original.version + " " + original.key;
}

absl::StatusOr<std::string> GcsComposer::Complete(const Target& target,
                                                  const std::vector<std::string>& receipts,
                                                  const Metadata& metadata,
                                                  const Precondition& precondition,
                                                  const std::stop_token& stop) {
  std::vector<std::string> sources = receipts;
  for (std::size_t used = kMaxUploadParts; sources.size() > kMaxSources; used += sources.size()) {
    std::vector<std::string> joined((sources.size() + kMaxSources - 1) / kMaxSources);
    const auto join = [&](std::size_t group, const std::stop_token& step_stop) {
      const auto rest = std::span(sources).subspan(group * kMaxSources);
      const Target into{NameOfPart(target.id, used + group), target.id};
      ASSIGN_OR_RETURN(
          const std::string generation,
          Compose(into, rest.first(std::min(rest.size(), kMaxSources)), {}, {}, step_stop));
      joined[group] = generation + " " + into.name;
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(bucket_.steps().InParallel(joined.size(), stop, join));
    sources = std::move(joined);
  }
  return Compose(target, sources, metadata, precondition, stop);
}

absl::StatusOr<std::string> GcsComposer::Compose(const Target& target,
                                                 std::span<const std::string> receipts,
                                                 const Metadata& metadata,
                                                 const Precondition& precondition,
                                                 const std::stop_token& stop) {
  nlohmann::json request = {{"destination", ToGcsObject(metadata)}, {"deleteSourceObjects", true}};
  request["destination"]["contentType"] = TypeOf(metadata);
  for (const std::string& receipt : receipts) {
    const std::size_t space = receipt.find(' ');
    const std::string name = receipt.substr(space + 1);
    request["sourceObjects"].push_back({{"name", name}, {"generation", receipt.substr(0, space)}});
    // The version that is appended to belongs to the bucket's history.
    if (!name.starts_with(root_ + target.id)) request.erase("deleteSourceObjects");
  }
  Call call = WithResource({.method = "POST",
                            .name = client_.PathOf(target.name) + "/compose",
                            .stall_limit = kServerSideTimeout,
                            .stop = stop},
                           request);
  AddPrecondition(precondition, call);
  const absl::StatusOr<HttpResponse> reply = client_.Send(call);
  if (absl::IsNotFound(reply.status()))
    return Error(Code::kUnavailable, Reason::kUploadGone, "a part of it is gone");
  RETURN_IF_ERROR(reply.status());
  return GenerationOf(ParseJson(reply->body));
}

std::uint64_t GcsComposer::PartBytes(std::uint64_t size, std::uint64_t min_part_bytes) const {
  return std::max(size / (kMaxUploadParts - 2) + 1, min_part_bytes);
}

absl::Status GcsComposer::RemoveParts(const std::string& id, const std::stop_token& stop) {
  if (!IsScratchName(id + std::string(kPartDigits, '0'))) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<Entry> parts,
                   bucket_.List(root_ + id, kMaxObjectsOfUpload, /*by_directory=*/false, stop));
  const auto remove = [&](std::size_t i, const std::stop_token& step_stop) {
    return bucket_.Delete(root_ + id + parts[i].object.key, std::nullopt, step_stop);
  };
  return DisableIfRefused(bucket_.steps().InParallel(parts.size(), stop, remove));
}

}  // namespace warmset::origin
