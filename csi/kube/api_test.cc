#include "csi/kube/api.h"

#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/files.h"
#include "test/support.h"

namespace warmset::kube {
namespace {

// Gives `refusal` to the first `refusals` requests. As the clock, it records sleeps and skips them.
struct ThrottlingServer : HttpClient, Clock {
  absl::StatusOr<HttpResponse> Send(const HttpRequest& /*request*/) override {
    return ++requests <= refusals ? refusal : HttpResponse{200, {}, "{}"};
  }
  absl::Time Now() const override { return absl::UnixEpoch(); }
  bool SleepFor(absl::Duration duration, std::stop_token /*stop*/) override {
    slept_seconds.push_back(absl::ToInt64Seconds(duration));
    return true;
  }

  HttpResponse refusal;
  int refusals = 0;
  int requests = 0;
  std::vector<std::int64_t> slept_seconds;
};

TEST_CASE("The client waits as long as Retry-After says, up to a limit") {
  struct Case {
    int status;
    std::string retry_after;
    int refusals;
    bool succeeds;
    std::vector<std::int64_t> slept_seconds;
  };
  const test::TempDir directory;
  test::Ok(ReplaceFile(directory / "token", "token"));
  for (const Case& one : {Case{429, "2", 2, true, {2, 2}}, Case{503, "0", 1, true, {1}},
                          Case{429, "20", 9, false, {20, 10}}, Case{429, "86400", 1, false, {30}},
                          Case{429, "soon", 1, false, {}}, Case{403, "2", 1, false, {}}}) {
    CAPTURE(one.status, one.retry_after);
    const auto server = std::make_shared<ThrottlingServer>();
    server->refusal = {one.status, {{"retry-after", one.retry_after}}, "{}"};
    server->refusals = one.refusals;
    Api api(server, "", directory / "token", *server);
    CHECK(api.Get("/version").ok() == one.succeeds);
    CHECK(server->slept_seconds == one.slept_seconds);
    CHECK(api.throttled_requests() == one.slept_seconds.size());
  }
}

}  // namespace
}  // namespace warmset::kube
