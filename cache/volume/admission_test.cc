#include "cache/volume/admission.h"

#include <catch2/catch.hpp>

#include "cache/volume/testing/test_node.h"
#include "test/refusal.h"

namespace warmset::volume {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;

struct Admitting : TestNode {
  Admitting() {
    origin->Put("file", "x");
    open = OpenVolume();
  }

  absl::StatusOr<std::string> Apply(bool refresh = true) {
    return open->admission.Admit({.parts = parts, .refresh = refresh}, {});
  }

  void FailListings(const absl::Status& status) {
    origin->SetListHook([status](auto&&...) { return status; });
  }

  std::shared_ptr<Components> open;
  std::vector<AdmissionRequest::Part> parts = {
      {.origin = origin, .credentials = {.access_key_id = "id", .secret_access_key = "right"}}};
};

TEST_CASE_METHOD(Admitting, "Admission rides out an outage, but not once it was refused") {
  CHECK(Ok(Apply()).empty());
  FailListings(absl::UnavailableError("no route"));
  CHECK_THAT(Ok(Apply()), Contains("no route"));

  FailListings(absl::PermissionDeniedError("revoked"));
  CHECK(absl::IsPermissionDenied(Apply().status()));
  CHECK(absl::IsPermissionDenied(Apply(/*refresh=*/false).status()));
  FailListings(absl::OkStatus());
  CHECK(Ok(Apply()).empty());
}

TEST_CASE_METHOD(Admitting, "Admission takes no new credentials on trust in an outage") {
  Ok(Apply());
  FailListings(absl::UnavailableError("no route"));
  parts[0].credentials.secret_access_key = "wrong";
  CHECK(absl::IsUnavailable(Apply().status()));
}

TEST_CASE_METHOD(Admitting, "Admission asks for a new proof when any credential changes") {
  Ok(Apply());
  origin->SetReadHook([](auto&&...) { return absl::PermissionDeniedError("may only list"); });
  CHECK(Apply().ok());

  Credentials& keys = parts[0].credentials;
  for (std::string* field :
       {&keys.access_key_id, &keys.secret_access_key, &keys.session_token, &keys.delegation_token,
        &keys.principal, &keys.keytab, &parts[0].role}) {
    const std::string proved = std::exchange(*field, "other");
    CHECK(absl::IsPermissionDenied(Apply(/*refresh=*/false).status()));
    *field = proved;
  }
}

TEST_CASE_METHOD(Admitting, "Admission takes an archived file as proof, and passes a reason on") {
  const Reason reason = GENERATE(Reason::kArchived, Reason::kWrongSecret);
  origin->SetReadHook([reason](auto&&...) { return Error(Code::kUnknown, reason, "no"); });
  CHECK(ReasonOf(Apply().status()) == (reason == Reason::kArchived ? Reason::kNone : reason));
}

TEST_CASE_METHOD(Admitting, "Admission needs every source, and names the one that refuses") {
  const auto other = std::make_shared<origin::MemoryOrigin>();
  other->Put("file", "y");
  other->SetReadHook([](auto&&...) { return absl::PermissionDeniedError("no GET"); });
  parts.push_back({.name = "labels", .origin = other});
  CHECK(Refusal(Apply(), Code::kPermissionDenied) == "labels: no GET");
  other->SetReadHook(nullptr);
  CHECK(Apply().ok());
}

}  // namespace
}  // namespace warmset::volume
