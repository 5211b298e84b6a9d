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
constexpr std::size_t kMaxCorpusMutants = 256;

// Delimiters, escapes and boundary values of the formats under test.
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
      : corpus_(samples), sample_count_(samples.size()), random_(seed) {}

  std::string Next() {
    std::string input = corpus_[Below(Below(2) == 0 ? sample_count_ : corpus_.size())];
    do {
      Mutate(input);
    } while (Below(2) == 0);
    return input.substr(0, kMaxInputBytes);
  }

  // When the corpus is full, replaces a random mutant, never a sample.
  void AddToCorpus(const std::string& input) {
    if (corpus_.size() < sample_count_ + kMaxCorpusMutants) return corpus_.push_back(input);
    corpus_[sample_count_ + Below(kMaxCorpusMutants)] = input;
  }

 private:
  std::size_t Below(std::size_t bound) { return random_() % bound; }

  // A random length from 1 to 32, biased towards short ones.
  std::size_t Length() { return 1 + Below(std::size_t{1} << Below(6)); }

  void Mutate(std::string& input) {
    const std::size_t at = Below(input.size() + 1);
    const std::string_view token = kTokens.at(Below(kTokens.size()));
    const std::string& other = corpus_[Below(corpus_.size())];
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

  std::vector<std::string> corpus_;
  const std::size_t sample_count_;
  std::mt19937_64 random_;
};

const std::string* running_input = nullptr;

void ShowRunningInput() {
  if (running_input != nullptr) fmt::print(stderr, "input: {}\n", Quote(*running_input));
}

bool Run(const FuzzTarget& target, const std::string& input) {
  INFO("input: " + Quote(input));
  // Copy into a buffer of the exact size, so that ASan catches a read of even one byte past the
  // end.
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
    mutator.AddToCorpus(input);
    ++accepted;
  }
  // The mutants must exercise both the success path and the error path.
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
