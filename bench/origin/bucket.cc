#include "bench/origin/bucket.h"

#include <algorithm>
#include <filesystem>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/text.h"

namespace warmset::bench {
namespace {

constexpr std::size_t kKeysPerPage = 1000;
constexpr std::uint64_t kRequestsPerDelayedOne = 100;
constexpr char kListedTime[] = "<LastModified>2024-01-01T00:00:00.000Z</LastModified>";

// The key in "/bucket/key" or "bucket/key".
std::string KeyOf(const std::string& path) {
  const std::size_t slash = path.find('/', 1);
  return slash == std::string::npos ? "" : path.substr(slash + 1);
}

// As with real uploaders, only a large object has a multipart-style ETag. When rclone sees that
// form, it sends a HEAD to look for an MD5.
std::string ETagOf(std::uint64_t number, off_t size) {
  return fmt::format("\"{:032x}{}\"", number, size > (8 << 20) ? "-1" : "");
}

// The start and the end of "bytes=FIRST-[LAST]", or of the whole object for "".
std::pair<off_t, off_t> RangeOf(const std::string& header, off_t size) {
  if (header.empty()) return {0, size};
  const std::string last = header.substr(header.find('-') + 1);
  return {std::stoll(header.substr(header.find('=') + 1)),
          last.empty() ? size : std::min<off_t>(std::stoll(last) + 1, size)};
}

std::string MetadataOf(const Request& request) {
  std::string lines;
  for (const auto& [name, value] : request.headers) {
    if (name.starts_with("x-amz-meta-") || name == "content-type")
      lines += fmt::format("{}: {}\r\n", name, value);
  }
  return lines;
}

// `etag` is empty if there is no object.
bool MeetsConditions(const Request& request, const std::string& etag) {
  const std::string wanted = request.Header("if-match");
  return (wanted.empty() || wanted == etag) &&
         (request.Header("if-none-match").empty() || etag.empty());
}

}  // namespace

Bucket::Bucket(const std::string& directory, const Network& network)
    : directory_(directory + "/"), network_(network) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
    if (!entry.is_regular_file()) continue;
    const auto size = static_cast<off_t>(entry.file_size());
    objects_[entry.path().string().substr(directory_.size())] = {
        .size = size, .etag = ETagOf(size, size), .is_file = true};
  }
}

void Bucket::Handle(Request& request, Connection& connection) {
  if (request.path == "/requests") return connection.Reply("200 OK", std::to_string(requests_));
  if (request.path == "/bytes")
    return connection.Reply("200 OK",
                            fmt::format("{} {}", received_bytes_.load(), sent_bytes_.load()));
  received_bytes_ += request.body_bytes;
  const bool in_tail = ++requests_ % kRequestsPerDelayedOne == 0;
  absl::SleepFor(network_.delay + (in_tail ? network_.tail : absl::ZeroDuration()));
  const std::string key = KeyOf(request.path);
  if (key.empty())
    return connection.Reply("200 OK", request.method == "GET" ? List(request.query) : "");
  if (request.method == "GET" || request.method == "HEAD") return Get(request, key, connection);
  const Reply reply = Change(request, key);
  absl::SleepFor(network_.TimeFor(reply.copied_bytes));
  connection.Reply(reply.status, reply.body, reply.headers);
}

Bucket::Reply Bucket::Refusal(const std::string& status, const std::string& code) {
  return {status, fmt::format("<Error><Code>{}</Code></Error>", code)};
}

std::optional<Bucket::Object> Bucket::Find(const std::string& key) const {
  const MutexLock lock(mutex_);
  const auto found = objects_.find(key);
  return found == objects_.end() ? std::nullopt : std::optional(found->second);
}

void Bucket::Get(const Request& request, const std::string& key, Connection& connection) {
  const bool is_head = request.method == "HEAD";
  const std::optional<Object> object = Find(key);
  if (!object || !(is_head || object->is_file || object->bytes)) {
    const Reply refusal = object ? Refusal("403 Forbidden", "InvalidObjectState")
                                 : Refusal("404 Not Found", "NoSuchKey");
    return connection.Reply(refusal.status, is_head ? "" : refusal.body);
  }
  const std::string range = request.Header("range");
  const auto [at, end] = RangeOf(range, object->size);
  std::string headers =
      fmt::format("ETag: {}\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n{}", object->etag,
                  object->metadata);
  if (!range.empty())
    headers += fmt::format("Content-Range: bytes {}-{}/{}\r\n", at, end - 1, object->size);
  const bool has_body = !is_head && at < end;
  connection.SendHead(range.empty() ? "200 OK" : "206 Partial Content", headers, end - at,
                      has_body);
  if (!has_body) return;
  sent_bytes_ += end - at;
  if (object->bytes) return connection.SendBytes(object->bytes->substr(at, end - at));
  const absl::StatusOr<Fd> file = OpenFile(directory_ + key, O_RDONLY);
  if (file.ok()) connection.SendFile(*file, at, end - at);
}

std::string Bucket::List(std::map<std::string, std::string>& query) const {
  const MutexLock lock(mutex_);
  const std::string& prefix = query["prefix"];
  const std::size_t max_keys =
      query.contains("max-keys") ? std::stoul(query["max-keys"]) : kKeysPerPage;
  std::string last = std::max(query["continuation-token"], query["start-after"]);
  auto next = last < prefix ? objects_.lower_bound(prefix) : objects_.upper_bound(last);
  const auto more = [&, end = objects_.end()] {
    return next != end && next->first.starts_with(prefix);
  };
  std::string elements;
  std::size_t count = 0;
  for (; count < std::min(max_keys, kKeysPerPage) && more(); ++count) {
    const auto& [key, object] = *next;
    const std::size_t slash = query["delimiter"].empty() ? key.npos : key.find('/', prefix.size());
    if (slash == key.npos) {
      elements += fmt::format("<Contents><Key>{}</Key>{}<ETag>{}</ETag><Size>{}</Size></Contents>",
                              key, kListedTime, object.etag, object.size);
      last = key;
    } else {
      elements += fmt::format("<CommonPrefixes><Prefix>{}</Prefix></CommonPrefixes>",
                              key.substr(0, slash + 1));
      last = key.substr(0, slash + 1) + '~';
    }
    next = objects_.upper_bound(last);
  }
  return fmt::format(
      R"(<?xml version="1.0" encoding="UTF-8"?><ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">)"
      "<Prefix>{}</Prefix><KeyCount>{}</KeyCount><IsTruncated>{}</IsTruncated>{}{}</"
      "ListBucketResult>",
      prefix, count, more(),
      more() ? fmt::format("<NextContinuationToken>{}</NextContinuationToken>", last) : "",
      elements);
}

Bucket::Reply Bucket::Change(Request& request, const std::string& key) {
  const MutexLock lock(mutex_);
  ++changes_;
  const auto old = objects_.find(key);
  if (!MeetsConditions(request, old == objects_.end() ? "" : old->second.etag))
    return Refusal("412 Precondition Failed", "PreconditionFailed");
  if (request.query.contains("uploads")) {
    uploads_[std::to_string(changes_)] = {MetadataOf(request)};
    return {.body = fmt::format("<InitiateMultipartUploadResult><UploadId>{}</UploadId>"
                                "</InitiateMultipartUploadResult>",
                                changes_)};
  }
  const bool is_multipart = request.query.contains("uploadId");
  const std::string& id = request.query["uploadId"];
  if (is_multipart && !uploads_.contains(id)) return Refusal("404 Not Found", "NoSuchUpload");
  if (request.method == "DELETE") {
    if (!is_multipart && objects_.contains(key) && !MeetsConditions(request, objects_[key].etag))
      return Refusal("412 Precondition Failed", "PreconditionFailed");
    is_multipart ? uploads_.erase(id) : objects_.erase(key);
    return {"204 No Content"};
  }
  if (request.method == "POST") return Complete(key, uploads_.extract(id).mapped());

  std::optional<Object> content = Content(request);
  if (!content) return Refusal("404 Not Found", "NoSuchKey");
  Reply reply{.headers = fmt::format("ETag: {}\r\n", content->etag)};
  if (request.headers.contains("x-amz-copy-source")) {
    reply.body = fmt::format("<{0}><ETag>{1}</ETag>{2}</{0}>",
                             is_multipart ? "CopyPartResult" : "CopyObjectResult", content->etag,
                             kListedTime);
    reply.copied_bytes = content->size;
  }
  if (is_multipart) {
    uploads_[id].part_sizes[request.query["partNumber"]] = content->size;
  } else {
    objects_[key] = *std::move(content);
  }
  return reply;
}

std::optional<Bucket::Object> Bucket::Content(Request& request) {
  const std::string source = request.Header("x-amz-copy-source");
  if (source.empty()) {
    Object sent{request.body_bytes, ETagOf(changes_, 0), MetadataOf(request)};
    if (sent.size <= kMaxKeptBytes) sent.bytes = std::move(request.body);
    return sent;
  }
  const auto original = objects_.find(KeyOf(DecodeUrl(source)));
  if (original == objects_.end()) return std::nullopt;
  Object copy = original->second;
  const auto [at, end] = RangeOf(request.Header("x-amz-copy-source-range"), copy.size);
  copy.size = end - at;
  copy.is_file = false;
  if (request.Header("x-amz-metadata-directive") == "REPLACE") copy.metadata = MetadataOf(request);
  return copy;
}

Bucket::Reply Bucket::Complete(const std::string& key, const Upload& upload) {
  Object object{.metadata = upload.metadata};
  for (const auto& [number, size] : upload.part_sizes) object.size += size;
  object.etag = ETagOf(changes_, object.size);
  objects_[key] = object;
  return {.body = fmt::format(
              "<CompleteMultipartUploadResult><ETag>{}</ETag></CompleteMultipartUploadResult>",
              object.etag)};
}

}  // namespace warmset::bench
