#include "base/status.h"

#include "absl/strings/cord.h"

namespace warmset {
namespace {

constexpr char kReasonPayload[] = "warmset.io/reason";

absl::Status WithPayloadsOf(const absl::Status& original, absl::Status status) {
  original.ForEachPayload(
      [&](absl::string_view key, const absl::Cord& value) { status.SetPayload(key, value); });
  return status;
}

}  // namespace

Reason ReasonOf(const absl::Status& status, Reason fallback) {
  if (status.ok()) return Reason::kNone;
  const auto payload = status.GetPayload(kReasonPayload);
  return payload ? ParseReason(std::string(*payload)) : fallback;
}

absl::Status WithReason(absl::Status status, Reason reason) {
  if (!status.ok() && reason != Reason::kNone && ReasonOf(status) == Reason::kNone) {
    // Debian's abseil was built by g++, which mangles Cord(std::string&&) unlike clang does.
    status.SetPayload(kReasonPayload, absl::Cord(absl::string_view(ReasonName(reason))));
  }
  return status;
}

absl::Status WithCode(const absl::Status& status, Code code) {
  return status.ok() ? status : WithPayloadsOf(status, {code, status.message()});
}

absl::Status WithMessage(const absl::Status& status, const std::string& message) {
  return WithPayloadsOf(status, {status.code(), message});
}

}  // namespace warmset
