#include "cache/origin/split.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"

namespace warmset::origin {
namespace {

// A split costs at most one extra request. After the first few pages, two splits are allowed for
// every five full pages. A listing therefore takes at most 1.4 times the requests of a sequential
// one.
bool CanAfford(const SplitFacts& facts) {
  constexpr std::size_t kShortListingPages = 4;
  return facts.open_ranges < kMaxOpenRanges &&
         5 * (facts.splits + 1) + 2 * kShortListingPages <= 2 * facts.full_pages;
}

// Interprets keys as numbers. The digits are the positions at which a model key has a character of
// the alphabet; its other characters are treated as fixed. With the alphabet 0-9, "img_0419.jpg" is
// 419, and twice that is "img_0838.jpg". Arithmetic on raw bytes would mostly produce split points
// in the gaps between keys.
class KeyNumbers {
 public:
  using Digits = std::vector<int>;  // The most significant first.

  KeyNumbers(std::string_view model, std::string_view alphabet)
      : model_(model), alphabet_(alphabet), radix_(static_cast<int>(alphabet.size())) {
    for (std::size_t i = 0; i < model.size(); ++i) {
      if (IsDigit(model[i])) places_.push_back(i);
    }
  }

  // From the position at which `key` stops matching the model's pattern, the remaining digits are
  // all the lowest or all the highest.
  Digits Read(std::string_view key) const {
    Digits digits;
    for (std::size_t i = 0; i < std::min(key.size(), model_.size()); ++i) {
      bool above = key.substr(i, 1) > model_.substr(i, 1);
      if (IsDigit(model_[i])) {
        const auto rank = std::ranges::count_if(
            alphabet_, [&](char c) { return c <= static_cast<unsigned char>(key[i]); });
        digits.push_back(std::max(static_cast<int>(rank) - 1, 0));
        if (IsDigit(key[i])) continue;
        above = rank > 0;
      } else if (key[i] == model_[i]) {
        continue;
      }
      digits.resize(places_.size(), above ? radix_ - 1 : 0);
      break;
    }
    digits.resize(places_.size(), 0);
    return digits;
  }

  // Returns the key that is `times` / `parts` of the way from the model to `other`. A negative
  // `times` goes in the opposite direction. Returns nullopt if the digits cannot represent the
  // result.
  std::optional<std::string> Towards(std::string_view other, int times, int parts) const {
    Digits digits = Read(model_);
    const Digits target = Read(other);
    int carry = 0;
    for (std::size_t i = digits.size(); i-- > 0;) {
      const int sum = digits[i] * (parts - times) + target[i] * times + carry;
      digits[i] = (sum % radix_ + radix_) % radix_;
      carry = (sum - digits[i]) / radix_;
    }
    if (carry < 0 || carry >= parts) return std::nullopt;

    std::string key(model_);
    for (std::size_t i = 0; i < digits.size(); ++i) {
      const int dividend = carry * radix_ + digits[i];
      key[places_[i]] = alphabet_[dividend / parts];
      carry = dividend % parts;
    }
    return key;
  }

 private:
  bool IsDigit(char c) const { return alphabet_.find(c) != std::string_view::npos; }

  std::string_view model_;
  std::string_view alphabet_;
  int radix_;
  std::vector<std::size_t> places_;
};

}  // namespace

std::optional<std::string> ChooseSplit(const SplitFacts& facts) {
  if (!CanAfford(facts) || facts.alphabet.size() < 2) return std::nullopt;
  const KeyNumbers numbers(facts.page_last, facts.alphabet);
  const std::string_view end = facts.range_last.value_or("\xff");

  // Do not split if four more pages like this one would finish the range.
  const std::optional<std::string> soon = numbers.Towards(facts.page_first, -4, 1);
  if (facts.range_last && (!soon || *soon >= end)) return std::nullopt;

  // Halve the remaining range. Its end may be far beyond the last real key, so limit the split
  // point to twice the distance that the listing has covered.
  std::optional<std::string> split = numbers.Towards(end, 1, 2);
  const std::optional<std::string> doubled = numbers.Towards(facts.first_key, -1, 1);
  if (doubled && doubled < split) split = doubled;
  if (!split || *split <= facts.page_last || *split >= end) return std::nullopt;
  return split;
}

void LearnAlphabet(std::string_view key, std::string_view next_key, std::string& alphabet) {
  const auto [left, right] = std::ranges::mismatch(key, next_key);
  if (left == key.end() || right == next_key.end()) return;
  for (const char c : {*left, *right}) {
    // Swapping only ASCII for ASCII keeps a key valid UTF-8.
    const auto place = std::ranges::lower_bound(alphabet, c);
    if (absl::ascii_isalnum(c) && (place == alphabet.end() || *place != c)) {
      alphabet.insert(place, c);
    }
  }
}

}  // namespace warmset::origin
