#include "test/fuzz/fuzz.h"

#include <array>
#include <catch2/catch.hpp>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "base/text.h"
#include "test/support.h"

// Null without a sanitizer.
extern "C" [[gnu::weak]] void __sanitizer_set_death_callback(void (*callback)());

namespace warmset::test {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kMaxInputBytes = 8192;
constexpr std::size_t kMaxKept = 256;

// What ends, escapes or overflows something in one format or another.
// clang-format off
constexpr auto kTokens = std::to_array<std::string_view>({
    "\0"sv, "\n", "\r", "\t", " ", ",", "/", "..", "\\", "\"", "=", ":", ";", "#", "%", "&", "*",
    "**", "!", "-", "[", "]", "{", "}", "<", ">", "@", "null", "[]", "{}", "\xef\xbb\xbf",
    "\xc2\xa0", "\xed\xa0\x80", "\x1b", "0", "-1", "1e999", "2147483648", "4294967296",
    "9223372036854775807", "18446744073709551616", "\x7f\xff\xff\xff", "\xff\xff\xff\xff\x0f",
    "\xff\xff\xff\xff\xff\xff\xff\xff\x7f", "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"});
// clang-format on

class Mutator {
 public:
  Mutator(const std::vector<std::string>& samples, std::uint64_t seed)
      : kept_(samples), samples_(samples.size()), random_(seed) {}

  std::string Next() {
    std::string input = kept_[Below(Below(2) == 0 ? samples_ : kept_.size())];
    do {
      Mutate(input);
    } while (Below(2) == 0);
    return input.substr(0, kMaxInputBytes);
  }

  // The samples always stay.
  void Keep(const std::string& input) {
    if (kept_.size() < samples_ + kMaxKept) return kept_.push_back(input);
    kept_[samples_ + Below(kMaxKept)] = input;
  }

 private:
  std::size_t Below(std::size_t bound) { return random_() % bound; }

  // Mostly short.
  std::size_t Length() { return 1 + Below(std::size_t{1} << Below(6)); }

  void Mutate(std::string& input) {
    const std::size_t at = Below(input.size() + 1);
    const std::string_view token = kTokens.at(Below(kTokens.size()));
    const std::string& other = kept_[Below(kept_.size())];
    const std::size_t from = Below(other.size() + 1);
    switch (Below(8)) {
      case 0:
        if (at < input.size()) input[at] = static_cast<char>(input[at] ^ (1 << Below(8)));
        break;
      case 1:
        input.erase(at, Length());
        break;
      case 2:
        input.insert(at, token);
        break;
      case 3:
        input.replace(at, token.size(), token);
        break;
      case 4:  // A whole word or number, so that the syntax around it stays.
        input.replace(at, input.find_first_of("\",:<>{}[] \n", at) - at, token);
        break;
      case 5:
        input.insert(at, other, from, Length());
        break;
      case 6:
        for (std::size_t left = Length() * 8; left > 0; --left) input.insert(at, token);
        break;
      default:
        input.resize(at);
    }
  }

  std::vector<std::string> kept_;
  const std::size_t samples_;
  std::mt19937_64 random_;
};

const std::string* running_input = nullptr;

void ShowRunningInput() {
  if (running_input != nullptr) fmt::print(stderr, "input: {}\n", Quote(*running_input));
}

bool Run(const FuzzTarget& target, const std::string& input) {
  INFO("input: " + Quote(input));
  // With nothing after its end, so that ASan sees a read of even one byte too many.
  const std::vector<char> exact(input.begin(), input.end());
  running_input = &input;
  const absl::Cleanup forget = [] { running_input = nullptr; };
  return target({exact.data(), exact.size()});
}

}  // namespace

void Fuzz(const std::vector<std::string>& samples, std::uint64_t rounds, const FuzzTarget& target) {
  if (__sanitizer_set_death_callback != nullptr) __sanitizer_set_death_callback(ShowRunningInput);
  for (const std::string& sample : samples) {
    INFO("sample: " + Quote(sample));
    REQUIRE(Run(target, sample));
  }
  const std::uint64_t seed = NumberFromEnvironment("WARMSET_SEED", 1);
  INFO("WARMSET_SEED=" << seed);
  rounds *= NumberFromEnvironment("WARMSET_FUZZ_SCALE", 1);
  Mutator mutator(samples, seed);
  std::uint64_t accepted = 0;
  for (std::uint64_t round = 0; round < rounds; ++round) {
    const std::string input = mutator.Next();
    if (!Run(target, input)) continue;
    mutator.Keep(input);
    ++accepted;
  }
  // Otherwise only one side of the parser has been tried.
  CHECK(accepted > 0);
  CHECK(accepted < rounds);
}

bool Accepted(const absl::Status& status, Code code) {
  if (status.ok()) return true;
  if (status.code() != code || status.message().empty() ||
      Printable(Message(status)) != Message(status)) {
    FAIL("refused with " + Printable(status.ToString()));
  }
  return false;
}

}  // namespace warmset::test
