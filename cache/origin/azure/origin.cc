#include "cache/origin/azure/origin.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "cache/origin/azure/client.h"
#include "cache/origin/azure/reply.h"
#include "cache/origin/azure/scheme.h"
#include "cache/origin/bucket/origin.h"
#include "cache/origin/bucket/write_history.h"
#include "cache/origin/http_reads.h"
#include "cache/origin/open.h"

namespace warmset::origin {
namespace {

constexpr std::uint64_t kMaxBlocks = 50'000;
constexpr char kEncryptionScope[] = "x-ms-encryption-scope";

bool IsFolder(const ObjectHead& head) {
  return head.metadata.user.contains(kIsFolder) && !head.size;
}

// "a" for the marker "a/".
std::string FolderOf(const std::string& marker) { return marker.substr(0, marker.size() - 1); }

// The headers of a new blob that a request which does not make the blob must also have.
Headers EncryptionOf(const Headers& headers) {
  const auto scope = headers.find(kEncryptionScope);
  return scope == headers.end() ? Headers() : Headers{*scope};
}

// A marker is written as Microsoft's tools write it: see kIsFolder. One whose own name ends in a
// slash, as other tools write it, is read and deleted too.
class AzureBucket : public Bucket, private MultipartApi {
 public:
  AzureBucket(AzureContainer container, const OriginConfig& config, const Credentials& credentials,
              std::unique_ptr<HttpClient> http, Clock& clock)
      : Bucket(clock), client_(std::move(container), config, credentials, std::move(http), clock) {}

  std::string Url() const override { return client_.container().server + client_.container().path; }
  void SetCredentials(const Credentials& credentials) override {
    client_.SetCredentials(credentials);
  }
  bool HasRealDirectories() const override { return true; }

  absl::StatusOr<Page> ListPage(const ListQuery& query) override {
    const bool starts_range = query.page.token.empty() && !query.page.after.empty();
    Call call{.query = {{"restype", "container"},
                        {"comp", "list"},
                        {"include", "metadata"},
                        {"prefix", query.base + query.directory},
                        {"delimiter", query.by_directory ? "/" : ""},
                        {"maxresults", std::to_string(query.max_keys)},
                        {"marker", query.page.token},
                        {"startFrom", starts_range ? query.base + query.page.after : ""}},
              .stall_limit = query.stall_limit,
              .stop = query.stop};
    std::erase_if(call.query, [](const auto& parameter) { return parameter.second.empty(); });
    ASSIGN_OR_RETURN(HttpResponse reply, client_.Send(std::move(call)));
    ASSIGN_OR_RETURN(Page page, ParseAzurePage(std::move(reply), query));
    page.can_split &= client_.has_start_from();
    return page;
  }

  absl::StatusOr<std::optional<ObjectHead>> Head(const std::string& name,
                                                 const std::stop_token& stop) override {
    if (!name.ends_with('/')) return HeadBlob(name, stop);
    ASSIGN_OR_RETURN(std::optional<ObjectHead> folder, HeadBlob(FolderOf(name), stop));
    if (folder && IsFolder(*folder)) return folder;
    return HeadSlashMarker(name, folder, stop);
  }

  absl::Status GetRange(const Object& object, std::uint64_t offset, std::size_t size,
                        Destination& destination, const std::stop_token& stop) override {
    const auto check = [&](const HttpResponse& head) {
      return CheckRangeOfEtag(head, object, offset, size);
    };
    return ReceiveRange(size, destination, check, [&](const OnBody& on_body) {
      return client_
          .Send({.name = object.key,
                 .headers = {{"if-match", '"' + object.version + '"'},
                             {"range", RangeHeader(offset, size)}},
                 .on_body = on_body,
                 .stop = stop})
          .status();
    });
  }

  // If-Match also fails on a blob that does not exist.
  bool HidesCause(const absl::Status& read_error) const override {
    return IsStaleVersion(read_error);
  }

  WriteFeatures features() const override { return {.multipart = true, .copies_ranges = true}; }
  MultipartApi* multipart() override { return this; }

  absl::StatusOr<std::string> Put(const std::string& name, const Upload& upload,
                                  const std::string& token, const Metadata& metadata,
                                  const Attempt& attempt) override {
    const Call put = WithBody(PutBlob(name, metadata, attempt.stop), upload, 0, upload.size);
    return CommitOnce(upload, token, [&] { return EtagOf(SendIf(put, upload.precondition)); });
  }

  absl::StatusOr<std::string> PutSmall(const std::string& name, std::string bytes,
                                       const Metadata& metadata, const Precondition& precondition,
                                       const std::stop_token& stop) override {
    if (name.ends_with('/')) return PutFolder(FolderOf(name), metadata, precondition, stop);
    Call put = PutBlob(name, metadata, stop);
    put.body = std::move(bytes);
    return EtagOf(SendIf(std::move(put), precondition));
  }

  // Copy Blob is not used, because it shows an empty target until it is done, and leaves that if it
  // fails.
  absl::StatusOr<std::string> Copy(const Object& original, const std::string& to,
                                   const CopyOptions& options, const Attempt& attempt) override {
    ASSIGN_OR_RETURN(const Metadata metadata, MetadataOfCopy(original, options, attempt.stop));
    if (to == original.key) return SetMetadata(to, metadata, original.version, attempt.stop);
    if (original.size == 0) return PutSmall(to, "", metadata, options.precondition, attempt.stop);
    return CopyInParts(original, to, metadata, options.precondition, attempt);
  }

  absl::Status Delete(const std::string& name, const Precondition& precondition,
                      const std::stop_token& stop) override {
    if (!name.ends_with('/')) return DeleteBlob(name, precondition, stop);
    // A directory may have a marker of each kind. The versions spare a file of the same name.
    ASSIGN_OR_RETURN(const std::optional<ObjectHead> folder, HeadBlob(FolderOf(name), stop));
    if (folder && IsFolder(*folder))
      RETURN_IF_ERROR(DeleteBlob(FolderOf(name), folder->version, stop));
    ASSIGN_OR_RETURN(const std::optional<ObjectHead> marker, HeadSlashMarker(name, folder, stop));
    return marker ? DeleteBlob(name, marker->version, stop) : absl::OkStatus();
  }

  absl::StatusOr<Metadata> MetadataToKeep(const std::string& name, const ObjectHead& head,
                                          const std::stop_token& stop) override {
    Metadata metadata = head.metadata;
    if (head.has_tags) {
      RETURN_IF_ERROR(
          KeepTags(name, client_.Send({.name = name, .query = {{"comp", "tags"}}, .stop = stop}),
                   "x-ms-tags", metadata));
    }
    return metadata;
  }

 private:
  absl::StatusOr<std::optional<ObjectHead>> HeadBlob(const std::string& name,
                                                     const std::stop_token& stop) {
    const absl::StatusOr<HttpResponse> reply =
        client_.Send({.method = "HEAD", .name = name, .stop = stop});
    if (absl::IsNotFound(reply.status())) return std::nullopt;
    RETURN_IF_ERROR(reply.status());
    return ParseBlobProperties(*reply);
  }

  // A hierarchical namespace may refuse such a name, or take it for `without_slash`.
  absl::StatusOr<std::optional<ObjectHead>> HeadSlashMarker(
      const std::string& name, const std::optional<ObjectHead>& without_slash,
      const std::stop_token& stop) {
    absl::StatusOr<std::optional<ObjectHead>> marker = HeadBlob(name, stop);
    const bool same =
        without_slash && marker.ok() && *marker && (*marker)->version == without_slash->version;
    if (same || IsRefused(marker.status())) return std::nullopt;
    return marker;
  }

  static Call PutBlob(const std::string& name, const Metadata& metadata,
                      const std::stop_token& stop) {
    Call call{.method = "PUT", .name = name, .headers = ToBlobHeaders(metadata), .stop = stop};
    call.headers["x-ms-blob-type"] = "BlockBlob";
    return call;
  }

  absl::StatusOr<HttpResponse> SendIf(Call call, const Precondition& precondition) {
    if (!precondition) return client_.Send(std::move(call));
    const bool matches = *precondition != kNoFile;
    call.headers[matches ? "if-match" : "if-none-match"] =
        matches ? '"' + *precondition + '"' : "*";
    call.may_resend = false;  // A second copy of the request would conflict with the first.
    absl::StatusOr<HttpResponse> reply = client_.Send(std::move(call));
    return absl::IsNotFound(reply.status()) ? ConflictError() : reply;
  }

  absl::Status DeleteBlob(const std::string& name, const Precondition& precondition,
                          const std::stop_token& stop) {
    const absl::Status status =
        SendIf({.method = "DELETE", .name = name, .stop = stop}, precondition).status();
    return absl::IsNotFound(status) || IsConflict(status) ? absl::OkStatus() : status;
  }

  absl::StatusOr<std::string> SetMetadata(const std::string& name, const Metadata& metadata,
                                          const std::string& version, const std::stop_token& stop) {
    Call call{.method = "PUT",
              .name = name,
              .query = {{"comp", "metadata"}},
              .headers = ToBlobHeaders({metadata.user, EncryptionOf(metadata.properties)}),
              .stop = stop};
    return EtagOf(SendIf(std::move(call), version));
  }

  // Never replaces a file of that name.
  absl::StatusOr<std::string> PutFolder(const std::string& name, Metadata metadata,
                                        const Precondition& precondition,
                                        const std::stop_token& stop) {
    metadata.user[kIsFolder] = "true";
    absl::StatusOr<std::string> version = EtagOf(SendIf(PutBlob(name, metadata, stop), kNoFile));
    if (!IsConflict(version.status()) || precondition) return version;
    ASSIGN_OR_RETURN(const std::optional<ObjectHead> old, HeadBlob(name, stop));
    if (old && !IsFolder(*old)) {
      metadata.user.erase(kIsFolder);
      return EtagOf(client_.Send(PutBlob(name + "/", metadata, stop)));
    }
    // A hierarchical namespace keeps that key itself, and refuses a request that sets it.
    if (old && old->is_real_directory) metadata.user.erase(kIsFolder);
    if (old) version = SetMetadata(name, metadata, old->version, stop);
    if (!IsConflict(version.status())) return version;
    return absl::UnavailableError("another client changed it at the same time");
  }

  // Azure has no uploads, only blocks that belong to a blob's name. Those that are never committed
  // are invisible, and go after a week. So the id is just the encryption scope, which they need.
  absl::StatusOr<std::string> Begin(const std::string& /*name*/, const Metadata& metadata,
                                    const std::stop_token& /*stop*/) override {
    return EncryptionOf(metadata.properties)[kEncryptionScope];
  }

  // Each block gets a new id, which is its receipt, so a request that arrives late replaces
  // nothing. The ids of all writers of a blob must have one length. This is the usual one.
  static Call PutBlock(const Target& target, std::size_t index, const std::stop_token& stop) {
    const std::string id = absl::Base64Escape(fmt::format("{}{:032}", NewCommitToken(), index));
    Call call{.method = "PUT",
              .name = target.name,
              .query = {{"comp", "block"}, {"blockid", id}},
              .stop = stop};
    if (!target.id.empty()) call.headers[kEncryptionScope] = target.id;
    return call;
  }

  absl::StatusOr<std::string> PutPart(const Target& target, std::size_t index, const Upload& upload,
                                      ByteRange range, const std::stop_token& stop) override {
    const Call block = WithBody(PutBlock(target, index, stop), upload, range.offset, range.size);
    RETURN_IF_ERROR(client_.Send(block).status());
    return block.query.at("blockid");
  }

  absl::StatusOr<std::string> CopyPart(const Target& target, std::size_t index,
                                       const Object& original, ByteRange range,
                                       const std::stop_token& stop) override {
    Call block = PutBlock(target, index, stop);
    ASSIGN_OR_RETURN(Headers source, client_.CopySource(original.key, stop));
    block.headers.merge(source);
    block.headers["x-ms-source-range"] = RangeHeader(range.offset, range.size);
    block.headers["x-ms-source-if-match"] = '"' + original.version + '"';
    block.stall_limit = kServerSideTimeout;
    RETURN_IF_ERROR(ExplainCopyError(client_.Send(block).status(), original, stop));
    return block.query.at("blockid");
  }

  absl::StatusOr<std::string> Complete(const Target& target,
                                       const std::vector<std::string>& receipts,
                                       const Metadata& metadata, const Precondition& precondition,
                                       const std::stop_token& stop) override {
    Call commit{.method = "PUT",
                .name = target.name,
                .query = {{"comp", "blocklist"}},
                .headers = ToBlobHeaders(metadata),
                .body = R"(<?xml version="1.0" encoding="utf-8"?><BlockList>)",
                .stall_limit = kServerSideTimeout,
                .stop = stop};
    for (const std::string& id : receipts) commit.body += fmt::format("<Latest>{}</Latest>", id);
    commit.body += "</BlockList>";
    return EtagOf(SendIf(std::move(commit), precondition));
  }

  std::uint64_t PartBytes(std::uint64_t size, std::uint64_t min_part_bytes) const override {
    return std::max(min_part_bytes, size / kMaxBlocks + 1);
  }

  AzureClient client_;
};

const OriginRegistration kAzureFactory(kAzureScheme, OverHttp<OpenAzure>);

}  // namespace

absl::StatusOr<std::unique_ptr<Origin>> OpenAzure(const SourceUrl& source,
                                                  const OriginConfig& config,
                                                  const Credentials& credentials,
                                                  std::unique_ptr<HttpClient> http, Clock& clock) {
  ASSIGN_OR_RETURN(AzureContainer container, AzureContainer::Of(source, config, credentials));
  return MakeBucketOrigin(std::make_unique<AzureBucket>(std::move(container), config, credentials,
                                                        std::move(http), clock),
                          source, config.writable, clock);
}

}  // namespace warmset::origin
