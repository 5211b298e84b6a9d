#include "cache/volume/admission.h"

#include <catch2/catch.hpp>

#include "cache/volume/testing/test_node.h"
#include "test/refusal.h"

namespace warmset::volume {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;

struct AdmissionFixture : TestNode {
  AdmissionFixture() {
    origin->Put("file", "x");
    components = OpenVolume();
  }

  absl::StatusOr<std::string> Admit(bool refresh = true) {
    return components->admission.Admit({.parts = parts, .refresh = refresh}, {});
  }

  void FailListings(const absl::Status& status) {
    origin->SetListHook([status](auto&&...) { return status; });
  }

  std::shared_ptr<Components> components;
  std::vector<AdmissionRequest::Part> parts = {
      {.origin = origin, .credentials = {.access_key_id = "id", .secret_access_key = "right"}}};
};

TEST_CASE_METHOD(AdmissionFixture, "Admission tolerates an outage, but not after a denial") {
  CHECK(Ok(Admit()).empty());
  FailListings(absl::UnavailableError("no route"));
  CHECK_THAT(Ok(Admit()), Contains("no route"));

  FailListings(absl::PermissionDeniedError("revoked"));
  CHECK(absl::IsPermissionDenied(Admit().status()));
  CHECK(absl::IsPermissionDenied(Admit(/*refresh=*/false).status()));
  FailListings(absl::OkStatus());
  CHECK(Ok(Admit()).empty());
}

TEST_CASE_METHOD(AdmissionFixture, "Admission rejects unverified credentials during an outage") {
  Ok(Admit());
  FailListings(absl::UnavailableError("no route"));
  parts[0].credentials.secret_access_key = "wrong";
  CHECK(absl::IsUnavailable(Admit().status()));
}

TEST_CASE_METHOD(AdmissionFixture, "Admission verifies again when any credential changes") {
  Ok(Admit());
  origin->SetReadHook([](auto&&...) { return absl::PermissionDeniedError("may only list"); });
  CHECK(Admit().ok());

  Credentials& credentials = parts[0].credentials;
  for (std::string* field : {&credentials.access_key_id, &credentials.secret_access_key,
                             &credentials.session_token, &credentials.delegation_token,
                             &credentials.principal, &credentials.keytab, &parts[0].role}) {
    const std::string verified = std::exchange(*field, "other");
    CHECK(absl::IsPermissionDenied(Admit(/*refresh=*/false).status()));
    *field = verified;
  }
}

TEST_CASE_METHOD(AdmissionFixture,
                 "Admission accepts an archived file, and returns other reasons") {
  const Reason reason = GENERATE(Reason::kArchived, Reason::kWrongSecret);
  origin->SetReadHook([reason](auto&&...) { return Error(Code::kUnknown, reason, "no"); });
  CHECK(ReasonOf(Admit().status()) == (reason == Reason::kArchived ? Reason::kNone : reason));
}

TEST_CASE_METHOD(AdmissionFixture,
                 "Admission verifies every source, and names the one that denies") {
  const auto other = std::make_shared<origin::MemoryOrigin>();
  other->Put("file", "y");
  other->SetReadHook([](auto&&...) { return absl::PermissionDeniedError("no GET"); });
  parts.push_back({.name = "labels", .origin = other});
  CHECK(Refusal(Admit(), Code::kPermissionDenied) == "labels: no GET");
  other->SetReadHook(nullptr);
  CHECK(Admit().ok());
}

}  // namespace
}  // namespace warmset::volume
