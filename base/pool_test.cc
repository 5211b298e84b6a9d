#include "base/pool.h"

#include <catch2/catch.hpp>
#include <vector>

namespace warmset {
namespace {

// With this token, a call that would block returns nothing instead.
std::stop_token Stopped() {
  const std::stop_source source;
  source.request_stop();
  return source.get_token();
}

TEST_CASE("Users that hang leave memory for the others") {
  Pool pool(80);
  std::vector<Pool::Lease> stuck;
  for (const char* user : {"hung", "slow"}) {
    while (Pool::Lease lease = pool.TryTake(user, 1)) stuck.push_back(lease);
  }
  CHECK(stuck.size() > 40);
  CHECK(pool.TryTake("healthy", 4));
  CHECK(pool.TakeReserve("hung", 1000, Stopped()));
}

TEST_CASE("A pool reserves memory for urgent callers") {
  Pool pool(800'000);
  auto first = pool.Allocate("a", 500'000, /*urgent=*/false, Stopped());
  CHECK(first->bytes.size() == 500'000);
  CHECK_FALSE(pool.Take("b", 200'000, false, Stopped()));
  CHECK(pool.Take("b", 200'000, true, Stopped()));
  CHECK_FALSE(pool.Take("b", 400'000, true, Stopped()));
  first.reset();
  CHECK(pool.Take("b", 900'000, false, Stopped()));
}

TEST_CASE("A large buffer is reused once it is released, until the idle pool is trimmed") {
  Pool pool(32 << 20);
  std::optional<Pool::Buffer> first = pool.Allocate("a", 3 << 20, false, Stopped());
  first->bytes.back() = 'x';
  std::optional<Pool::Buffer> second = pool.Allocate("a", 3 << 20, false, Stopped());
  CHECK(second->bytes.back() == '\0');
  first.reset();
  CHECK(pool.Allocate("a", 3 << 20, false, Stopped())->bytes.back() == 'x');
  second.reset();
  pool.Trim();
  CHECK(pool.Allocate("a", 3 << 20, false, Stopped())->bytes.back() == '\0');
}

}  // namespace
}  // namespace warmset
