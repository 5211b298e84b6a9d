#include "cache/origin/bucket/recent_heads.h"

#include <catch2/catch.hpp>

#include "test/support.h"

namespace warmset::origin {
namespace {

struct LookedUp {
  // The request takes 40 ms.
  void LookUp(const std::string& version, const std::function<void()>& meanwhile = [] {}) {
    test::Ok(heads.Fetch("key", [&] {
      clock.Advance(absl::Milliseconds(40));
      meanwhile();
      return ObjectHead{.version = version};
    }));
  }

  std::string Take(const Attempt& attempt = {}) {
    return heads.Take("key", attempt).value_or(ObjectHead{.version = "none"}).version;
  }

  test::FakeClock clock;
  RecentHeads heads{clock};
};

TEST_CASE_METHOD(LookedUp, "A lookup's reply serves one first attempt at a change") {
  LookUp("1");
  CHECK(Take() == "1");
  CHECK(Take() == "none");
  LookUp("2");
  CHECK(Take({.repeated = true, .just_looked_up = true}) == "none");
}

TEST_CASE_METHOD(LookedUp, "A reply that another client could have outdated is not used") {
  const auto take_after = [&](int milliseconds, bool just_looked_up) {
    LookUp("1");
    clock.Advance(absl::Milliseconds(milliseconds));
    return Take({.just_looked_up = just_looked_up});
  };
  CHECK(take_after(39, false) == "1");
  CHECK(take_after(40, false) == "none");
  CHECK(take_after(500, true) == "1");
  CHECK(take_after(1000, true) == "none");

  LookUp("slow", [&] { clock.Advance(absl::Milliseconds(400)); });
  clock.Advance(absl::Milliseconds(60));
  CHECK(Take() == "none");
}

TEST_CASE_METHOD(LookedUp, "A slow reply outlasts neither a change nor a later lookup") {
  LookUp("old", [&] { heads.Forget("key"); });
  CHECK(Take() == "none");
  LookUp("old", [&] { LookUp("new"); });
  CHECK(Take() == "new");
}

}  // namespace
}  // namespace warmset::origin
