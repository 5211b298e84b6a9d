#include "csi/kube/objects.h"

#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "csi/kube/quantity.h"

namespace warmset::kube {
namespace {

TEST_CASE("Readiness and heartbeats are not changes to a pod or a node") {
  const Json before = Json::parse(R"({"metadata": {"name": "a", "resourceVersion": "1"}})");
  const Json after = Json::parse(R"({"metadata": {"name": "a", "resourceVersion": "2"}, "status": {
      "conditions": [{"type": "Ready", "status": "True", "message": "all is well"}],
      "containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]}})");
  CHECK(Pod::Parse(before) == Pod::Parse(after));
  CHECK(Node::Parse(before) == Node::Parse(after));
}

TEST_CASE("A size is read and written as Kubernetes does") {
  const Json claim =
      Json::parse(R"({"spec": {"resources": {"requests": {"storage": "1181116006400m"}}}})");
  CHECK(Claim::Parse(claim).requested_bytes == 1181116006);
  CHECK(!ParseQuantity(""));
  for (const char* quantity : {"0", "1025", "1536Ki", "200Gi", "1024Ti"}) {
    CHECK(FormatQuantity(ParseQuantity(quantity).value()) == quantity);
  }
}

}  // namespace
}  // namespace warmset::kube
