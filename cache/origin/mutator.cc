#include "cache/origin/mutator.h"

#include <algorithm>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "base/files.h"
#include "base/text.h"

namespace warmset::origin {
namespace {

constexpr char kErrnoPayload[] = "warmset.io/errno";

constexpr std::string_view kScratchPrefix = ".warmset-upload-";
constexpr std::size_t kScratchDigits = 16;

absl::Status NoMultipartError() {
  return absl::UnimplementedError("the origin takes no multipart uploads");
}

}  // namespace

std::uint64_t TotalBytes(const std::vector<ByteRange>& ranges) {
  std::uint64_t total = 0;
  for (const ByteRange& range : ranges) total += range.size;
  return total;
}

absl::StatusOr<MultipartUpload> Mutator::BeginMultipart(const Upload& /*upload*/,
                                                        const Attempt& /*attempt*/) {
  return NoMultipartError();
}

absl::StatusOr<std::string> Mutator::PutPart(const Upload& /*upload*/, std::size_t /*index*/,
                                             ByteRange /*range*/, const std::stop_token& /*stop*/) {
  return NoMultipartError();
}

absl::Status ReadStaged(const Upload& upload, std::uint64_t offset, std::span<char> piece) {
  if (upload.await_bandwidth) RETURN_IF_ERROR(upload.await_bandwidth(piece.size()));
  return PeekStaged(upload, offset, piece);
}

absl::Status PeekStaged(const Upload& upload, std::uint64_t offset, std::span<char> piece) {
  const absl::Status status = ReadAt(upload.file->get(), offset, piece);
  return status.ok() ? status : FileError(EIO, "cannot read the staged copy: {}", Message(status));
}

absl::Status MakeFileError(int error, std::string_view message) {
  absl::Status status = Error(Code::kAborted, "{}", message);
  status.SetPayload(kErrnoPayload, absl::Cord(absl::string_view(std::to_string(error))));
  return status;
}

std::optional<int> ErrnoOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kErrnoPayload);
  if (!payload) return std::nullopt;
  return std::stoi(std::string(*payload));
}

absl::Status ConflictError() {
  return WithReason(FileError(ESTALE, "another client has changed it"), Reason::kWriteConflict);
}

absl::Status ConflictAsExists(const absl::Status& status) {
  return IsConflict(status) ? FileError(EEXIST, "another client has taken the name") : status;
}

absl::Status Cannot(std::string_view action, std::string_view what, const absl::Status& status) {
  return Annotate(status, "cannot {} {}", action, Printable(what));
}

absl::Status CheckUtf8(std::string_view key) {
  std::string text(key);
  std::ranges::replace_if(text, absl::ascii_iscntrl, ' ');
  return Printable(text) == text ? absl::OkStatus() : FileError(EINVAL, "its name is not UTF-8");
}

std::string ScratchName(std::uint64_t number) {
  return fmt::format("{}{:016x}", kScratchPrefix, number);
}

std::string NewScratchName() {
  std::random_device random;
  return ScratchName(std::uniform_int_distribution<std::uint64_t>()(random));
}

bool IsScratchName(std::string_view name) {
  return name.size() == kScratchPrefix.size() + kScratchDigits &&
         name.starts_with(kScratchPrefix) && IsHex(name.substr(kScratchPrefix.size()));
}

}  // namespace warmset::origin
