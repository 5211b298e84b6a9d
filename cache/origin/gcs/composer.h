#pragma once

#include <atomic>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "cache/origin/bucket/bucket.h"
#include "cache/origin/gcs/client.h"

namespace warmset::origin {

// Makes an object by composing it from parts, which are objects too. They have scratch names at the
// top of the source, where no rename moves them. Composing deletes them, so that neither versioning
// nor soft delete keeps them.
//
// An upload's id is the start that those names share, its storage class and its KMS key, with
// spaces between them. A receipt is an object's generation, a space, and its name.
class GcsComposer : public MultipartApi {
 public:
  // `root` is SourceNames::root.
  GcsComposer(Bucket& bucket, GcsClient& client, std::string root, bool enabled)
      : bucket_(bucket), client_(client), root_(std::move(root)), enabled_(enabled) {}

  // It turns itself off if parts could not be deleted.
  bool is_enabled() const { return enabled_; }

  absl::StatusOr<std::string> Begin(const std::string& name, const Metadata& metadata,
                                    const std::stop_token& stop) override;
  absl::StatusOr<std::string> PutPart(const Target& target, std::size_t index, const Upload& upload,
                                      ByteRange range, const std::stop_token& stop) override;
  // The range must be all of the original.
  absl::StatusOr<std::string> CopyPart(const Target& target, std::size_t index,
                                       const Object& original, ByteRange range,
                                       const std::stop_token& stop) override;
  absl::StatusOr<std::string> Complete(const Target& target,
                                       const std::vector<std::string>& receipts,
                                       const Metadata& metadata, const Precondition& precondition,
                                       const std::stop_token& stop) override;
  std::uint64_t PartBytes(std::uint64_t size, std::uint64_t min_part_bytes) const override;

  absl::Status RemoveParts(const std::string& id, const std::stop_token& stop);

 private:
  std::string PrefixOfParts(const std::string& id) const;
  std::string NameOfPart(const std::string& id, std::size_t number) const;
  // Both return the generation.
  absl::StatusOr<std::string> JoinOnce(const Target& into, std::span<const std::string> receipts,
                                       const std::stop_token& stop);
  absl::StatusOr<std::string> Compose(const Target& target, std::span<const std::string> receipts,
                                      const Metadata& metadata, const Precondition& precondition,
                                      const std::stop_token& stop);
  absl::Status DisableIfRefused(absl::Status deletion);

  Bucket& bucket_;
  GcsClient& client_;
  const std::string root_;
  std::atomic<bool> enabled_;
};

}  // namespace warmset::origin
