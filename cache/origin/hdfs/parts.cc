#include "cache/origin/hdfs/parts.h"

#include "base/json_fields.h"
#include "base/net/url.h"
#include "base/text.h"
#include "cache/origin/hdfs/reply.h"

namespace warmset::origin {
namespace {

// The paths go in the URL, and a gateway may allow only 8 KiB of headers.
constexpr std::size_t kMaxSourcesBytes = 3000;

}  // namespace

absl::Status HdfsParts::Change(const std::string& path, const std::string& query,
                               const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::string reply, client_.Request("PUT", path, query, stop));
  return CheckBooleanReply(reply);
}

absl::StatusOr<MultipartUpload> HdfsParts::Begin(const std::string& key, const Attempt& attempt) {
  const std::size_t slash = key.rfind('/');
  const std::string directory = key.substr(0, slash == std::string::npos ? 0 : slash);
  if (HdfsPath(source_, directory).find(',') != std::string::npos)
    return FileError(EOPNOTSUPP, "WebHDFS cannot join files in a directory whose path has a comma");
  // The source's own directory must not get the mode of the parts' directory.
  RETURN_IF_ERROR(Change(HdfsPath(source_, ""), "op=MKDIRS", attempt.stop));
  // The top of the source may be outside the zone, where the parts would not be encrypted.
  ASSIGN_OR_RETURN(const std::string status,
                   client_.Get(HdfsPath(source_, directory), "op=GETFILESTATUS", attempt.stop));
  if (JsonMember(JsonMember(ParseJson(status), "FileStatus"), "encBit") == true)
    return FileError(EOPNOTSUPP, "HDFS cannot join files in an encryption zone");
  const std::string name = NewScratchName();
  RETURN_IF_ERROR(attempt.save_note("/" + name));
  RETURN_IF_ERROR(Change(HdfsPath(source_, name), "op=MKDIRS&permission=700", attempt.stop));
  return MultipartUpload{.id = name};
}

// Each request makes a file of its own, so that one that is delayed cannot replace a later part.
absl::StatusOr<std::string> HdfsParts::Put(const Upload& upload, ByteRange range,
                                           const std::stop_token& stop) {
  std::string name = NewScratchName();
  RETURN_IF_ERROR(client_.Create(
      HdfsPath(source_, upload.multipart->id + "/" + name),
      "op=CREATE&overwrite=false&createparent=false", range.size,
      [&](std::uint64_t at, std::span<char> piece) {
        return ReadStaged(upload, range.offset + at, piece);
      },
      stop));
  return name;
}

absl::Status HdfsParts::MoveInto(const std::string& key, const Upload& upload,
                                 const std::stop_token& stop) {
  absl::Status status = Join(key, upload, stop);
  if (status.ok() || absl::IsCancelled(status)) return status;
  if (!IsTransient(status) && !absl::IsNotFound(status)) enabled_ = false;
  return Error(Code::kUnavailable, Reason::kUploadGone, "cannot join its parts: {}",
               Message(status));
}

// HDFS joins only files of one directory. And `key` must stay the file that was made in its own
// directory, whose group and ACL it has inherited.
absl::Status HdfsParts::Join(const std::string& key, const Upload& upload,
                             const std::stop_token& stop) {
  std::vector<std::string> parts;
  parts.reserve(upload.parts.size());
  for (const std::string& name : upload.parts)
    parts.push_back(HdfsPath(source_, upload.multipart->id + "/" + name));
  RETURN_IF_ERROR(Concatenate(parts.at(0), {parts.begin() + 1, parts.end()}, stop));
  const std::string joined = HdfsPath(source_, key + "-parts");
  RETURN_IF_ERROR(Change(parts[0], "op=RENAME&destination=" + UrlEncode(joined), stop));
  return Concatenate(HdfsPath(source_, key), {joined}, stop);
}

absl::Status HdfsParts::Concatenate(const std::string& target,
                                    const std::vector<std::string>& sources,
                                    const std::stop_token& stop) {
  for (auto next = sources.begin(); next != sources.end();) {
    std::string list = UrlEncode(*next++);
    while (next != sources.end() && list.size() < kMaxSourcesBytes)
      list += "," + UrlEncode(*next++);
    RETURN_IF_ERROR(client_.Request("POST", target, "op=CONCAT&sources=" + list, stop).status());
  }
  return absl::OkStatus();
}

}  // namespace warmset::origin
