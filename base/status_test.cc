#include "base/status.h"

#include <catch2/catch.hpp>
#include <string>
#include <vector>

#include "absl/strings/cord.h"

namespace warmset {
namespace {

TEST_CASE("Reasons keep their released names") {
  const std::vector<std::string> names = {
      "InvalidClaim",    "WrongSecret", "MissingSource",  "NoMatch",     "ClaimTooSmall",
      "ShareNotMounted", "Throttled",   "StaleVersion",   "Archived",    "UploadGone",
      "OriginFault",     "NoRoom",      "NewerFormat",    "InUse",       "NoPeer",
      "PeerRefused",     "NoSidecar",   "ControllerDown", "MountFailed", "PrewarmFailed",
      "VolumeFault"};
  for (const std::string& name : names) CHECK(ReasonName(ParseReason(name)) == name);
  CHECK(ReasonName(Reason::kNone).empty());
  CHECK(ParseReason("") == Reason::kNone);
  CHECK(ParseReason("FromANewerRelease") == Reason::kNone);
}

TEST_CASE("An error keeps its reason and its other payloads when it is propagated") {
  absl::Status error = Error(Code::kNotFound, Reason::kMissingSource, "no {}", "bucket");
  error.SetPayload("other", absl::Cord("7"));
  const absl::Status passed = WithReason(
      WithCode(Annotate(error, "cannot list"), Code::kUnavailable), Reason::kOriginFault);
  CHECK(passed.code() == Code::kUnavailable);
  CHECK(std::string(Message(passed)) == "cannot list: no bucket");
  CHECK(ReasonOf(passed) == Reason::kMissingSource);
  CHECK(passed.GetPayload("other").has_value());
}

TEST_CASE("OK has no reason, and only an error without one takes the fallback") {
  const absl::Status ok;
  CHECK(WithMessage(WithCode(WithReason(ok, Reason::kNoRoom), Code::kUnknown), "text") == ok);
  CHECK(ReasonOf(ok, Reason::kVolumeFault) == Reason::kNone);
  CHECK(ReasonOf(absl::UnknownError(""), Reason::kVolumeFault) == Reason::kVolumeFault);
}

TEST_CASE("A full disk is distinguished from a throttling origin") {
  const absl::Status full = absl::ErrnoToStatus(ENOSPC, "write");
  const absl::Status throttled = Error(Code::kResourceExhausted, Reason::kThrottled, "503");
  CHECK((IsOutOfSpace(full) && !IsThrottled(full)));
  CHECK((IsThrottled(throttled) && !IsOutOfSpace(throttled)));
}

TEST_CASE("ReasonedMessage encodes a reason as a prefix of the message") {
  const std::string text = ReasonedMessage{Reason::kWrongSecret, "labels: denied"}.ToString();
  CHECK(text == "WrongSecret: labels: denied");
  CHECK(ReasonedMessage::Parse(text).reason == Reason::kWrongSecret);
  CHECK(std::string(ReasonedMessage::Parse(text).message) == "labels: denied");
  for (const std::string plain : {"", "NoRoom", ": x", "FromANewerRelease: denied"}) {
    CHECK(ReasonedMessage::Parse(plain).reason == Reason::kNone);
    CHECK(ReasonedMessage::Parse(plain).ToString() == plain);
  }
}

}  // namespace
}  // namespace warmset
