#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/origin/bucket/bucket.h"
#include "cache/origin/s3/client.h"
#include "cache/origin/s3/conditions.h"
#include "cache/origin/s3/scheme.h"

namespace warmset::origin {

// Metadata::properties are S3's own headers. A part's receipt is its ETag.
class S3Bucket : public Bucket, private MultipartApi {
 public:
  S3Bucket(std::unique_ptr<S3Client> client, S3Settings settings, Clock& clock)
      : Bucket(clock), client_(std::move(client)), settings_(std::move(settings)) {}

  std::string Url() const override { return client_->service().Name() + "/" + client_->bucket(); }
  void SetCredentials(const Credentials& credentials) override {
    client_->SetCredentials(credentials);
  }

  absl::StatusOr<Page> ListPage(const ListQuery& query) override;
  absl::StatusOr<bool> IsVersioned(const std::stop_token& stop) override;
  absl::StatusOr<std::optional<ObjectHead>> Head(const std::string& name,
                                                 const std::stop_token& stop) override;
  absl::Status GetRange(const Object& object, std::uint64_t offset, std::size_t size,
                        Destination& destination, const std::stop_token& stop) override;
  bool HidesCause(const absl::Status& read_error) const override;

  // Google has no multipart copies.
  WriteFeatures features() const override {
    return {.multipart = true,
            .fixes_attributes_at_begin = true,
            .copies_ranges = !client_->is_google()};
  }
  MultipartApi* multipart() override { return this; }

  absl::StatusOr<std::string> Put(const std::string& name, const Upload& upload,
                                  const std::string& token, const Metadata& metadata,
                                  const Attempt& attempt) override;
  absl::StatusOr<std::string> PutSmall(const std::string& name, std::string bytes,
                                       const Metadata& metadata, const Precondition& precondition,
                                       const std::stop_token& stop) override;
  absl::StatusOr<std::string> Copy(const Object& original, const std::string& to,
                                   const CopyOptions& options, const Attempt& attempt) override;
  absl::Status Delete(const std::string& name, const Precondition& precondition,
                      const std::stop_token& stop) override;
  absl::Status Abort(const std::string& name, const std::string& note,
                     const std::stop_token& stop) override;

  Metadata MetadataOfNewFile() const override;
  absl::StatusOr<Metadata> MetadataToKeep(const std::string& name, const ObjectHead& head,
                                          const std::stop_token& stop) override;

  bool HasRealDirectories() const override { return client_->is_seaweed(); }
  absl::StatusOr<bool> HasAtomicPreconditions(const std::string& scratch_name,
                                              const std::function<absl::Status()>& before_write,
                                              const std::stop_token& stop) override;
  bool RefusesTakenNames() const override { return conditions_.refuses_taken_names(); }
  bool SparesOtherVersions() const override { return conditions_.spares_other_versions(); }
  int false_conflicts() const override { return conditions_.false_conflicts(); }
  void NoteFalseConflict(int before) override { conditions_.NoteFalseConflict(before); }

 private:
  absl::StatusOr<std::string> Begin(const std::string& name, const Metadata& metadata,
                                    const std::stop_token& stop) override;
  absl::StatusOr<std::string> PutPart(const Target& target, std::size_t index, const Upload& upload,
                                      ByteRange range, const std::stop_token& stop) override;
  absl::StatusOr<std::string> CopyPart(const Target& target, std::size_t index,
                                       const Object& original, ByteRange range,
                                       const std::stop_token& stop) override;
  absl::StatusOr<std::string> Complete(const Target& target,
                                       const std::vector<std::string>& receipts,
                                       const Metadata& metadata, const Precondition& precondition,
                                       const std::stop_token& stop) override;
  std::uint64_t PartBytes(std::uint64_t size, std::uint64_t min_part_bytes) const override;

  // Applies the origin's encryption, unless the object has a KMS key of its own.
  Headers HeadersOf(const Metadata& metadata) const;
  Call WithCopySource(Call call, const Object& original) const;

  const std::unique_ptr<S3Client> client_;
  const S3Settings settings_;
  S3Conditions conditions_{*client_};
};

// AWS allows 10,000 parts of up to 5 GiB, but Scaleway only 1,000.
std::uint64_t PartBytesFor(std::uint64_t size, std::uint64_t min_part_bytes);

}  // namespace warmset::origin
