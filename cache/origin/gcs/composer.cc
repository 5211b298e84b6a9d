#include "cache/origin/gcs/composer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/json_fields.h"
#include "base/text.h"
#include "cache/origin/bucket/write_history.h"
#include "cache/origin/gcs/reply.h"

namespace warmset::origin {
namespace {

constexpr std::size_t kMaxSources = 32;
// The last digits of a scratch name number the parts, and then the objects that join some of them.
constexpr std::size_t kPartDigits = 4;
constexpr std::size_t kMaxObjectsOfUpload = 1 << (4 * kPartDigits);

// In the metadata of an object that joins some parts: a digest of their receipts.
constexpr char kJoinedFrom[] = "warmset-joined-from";

// All of a compose's sources must have one storage class, which the result gets.
constexpr std::array<const char*, 2> kPropertiesOfParts = {"storage-class", kGcsKmsKey};

Metadata MetadataOfParts(const std::string& id) {
  Metadata metadata;
  const std::vector<std::string_view> words = Split(id, " ");
  for (std::size_t i = 0; i < kPropertiesOfParts.size() && i + 1 < words.size(); ++i) {
    if (!words[i + 1].empty()) metadata.properties[kPropertiesOfParts.at(i)] = words[i + 1];
  }
  return metadata;
}

}  // namespace

std::string GcsComposer::PrefixOfParts(const std::string& id) const {
  return root_ + id.substr(0, id.find(' '));
}

std::string GcsComposer::NameOfPart(const std::string& id, std::size_t number) const {
  return fmt::format("{}{:0{}x}", PrefixOfParts(id), number, kPartDigits);
}

absl::Status GcsComposer::DisableIfRefused(absl::Status deletion) {
  if (absl::IsPermissionDenied(deletion)) enabled_ = false;
  return deletion;
}

absl::StatusOr<std::string> GcsComposer::Begin(const std::string& /*name*/,
                                               const Metadata& metadata,
                                               const std::stop_token& stop) {
  const std::string name = NewScratchName();
  // There is no such object, but credentials that could not delete the parts are refused anyway.
  RETURN_IF_ERROR(DisableIfRefused(bucket_.Delete(root_ + name, std::nullopt, stop)));
  std::string id = name.substr(0, name.size() - kPartDigits);
  for (const char* property : kPropertiesOfParts) id += " " + PropertyOf(metadata, property);
  return id;
}

absl::StatusOr<std::string> GcsComposer::PutPart(const Target& target, std::size_t index,
                                                 const Upload& upload, ByteRange range,
                                                 const std::stop_token& stop) {
  const std::string name = NameOfPart(target.id, index);
  const Call content = WithBody({.stop = stop}, upload, range.offset, range.size);
  ASSIGN_OR_RETURN(const std::string generation,
                   client_.UploadAtOnce(name, content, MetadataOfParts(target.id), {}));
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
      ASSIGN_OR_RETURN(const std::string generation,
                       JoinOnce(into, rest.first(std::min(rest.size(), kMaxSources)), step_stop));
      joined[group] = generation + " " + into.name;
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(bucket_.steps().InParallel(joined.size(), stop, join));
    sources = std::move(joined);
  }
  return Compose(target, sources, metadata, precondition, stop);
}

// An earlier attempt may have joined these very sources, and so deleted them.
absl::StatusOr<std::string> GcsComposer::JoinOnce(const Target& into,
                                                  std::span<const std::string> receipts,
                                                  const std::stop_token& stop) {
  const std::string digest = CommitTokenOf(fmt::to_string(fmt::join(receipts, "\n")));
  Metadata metadata = MetadataOfParts(into.id);
  metadata.user[kJoinedFrom] = digest;
  absl::StatusOr<std::string> generation = Compose(into, receipts, metadata, {}, stop);
  if (!IsUploadGone(generation.status())) return generation;
  ASSIGN_OR_RETURN(std::optional<ObjectHead> head, bucket_.Head(into.name, stop));
  return head && head->metadata.user[kJoinedFrom] == digest ? head->version : generation;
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
    if (!name.starts_with(PrefixOfParts(target.id))) request.erase("deleteSourceObjects");
  }
  Call call = WithResource({.method = "POST",
                            .name = client_.PathOf(target.name) + "/compose",
                            .query = {{kGcsKmsKey, PropertyOf(metadata, kGcsKmsKey)}},
                            .stall_limit = kServerSideTimeout,
                            .stop = stop},
                           request);
  AddPrecondition(precondition, call);
  const absl::StatusOr<HttpResponse> reply = client_.Send(call);
  if (absl::IsNotFound(reply.status())) {
    // The source that is gone may be the version that was to be appended to.
    RETURN_IF_ERROR(bucket_.Check(target.name, precondition, stop));
    return Error(Code::kUnavailable, Reason::kUploadGone, "a part of it is gone");
  }
  RETURN_IF_ERROR(reply.status());
  return GenerationOf(ParseJson(reply->body));
}

std::uint64_t GcsComposer::PartBytes(std::uint64_t size, std::uint64_t min_part_bytes) const {
  return std::max(size / (kMaxUploadParts - 2) + 1, min_part_bytes);
}

absl::Status GcsComposer::RemoveParts(const std::string& id, const std::stop_token& stop) {
  if (!IsScratchName(NameOfPart(id, 0).substr(root_.size()))) return absl::OkStatus();
  const std::string prefix = PrefixOfParts(id);
  ASSIGN_OR_RETURN(const std::vector<Entry> parts,
                   bucket_.List(prefix, kMaxObjectsOfUpload, /*by_directory=*/false, stop));
  const auto remove = [&](std::size_t i, const std::stop_token& step_stop) {
    return bucket_.Delete(prefix + parts[i].object.key, std::nullopt, step_stop);
  };
  return DisableIfRefused(bucket_.steps().InParallel(parts.size(), stop, remove));
}

}  // namespace warmset::origin
