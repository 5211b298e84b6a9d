#pragma once

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/config/names.h"
#include "base/status.h"
#include "base/text.h"

namespace warmset::yaml {

// A YAML value with its line number and its path in the document, which its errors include.
class Field {
 public:
  using Keys = std::vector<std::string_view>;
  using Map = std::map<std::string, Field>;

  Field(const YAML::Node& node, std::string path, int line)
      : node_(node), path_(std::move(path)), line_(line) {}
  Field(const Field&) = default;
  Field& operator=(const Field&) = delete;  // Assigning a YAML::Node rewrites its document.

  bool is_map() const { return node_.IsMap(); }

  absl::Status Fail(std::string_view cause) const {
    return Error(Code::kInvalidArgument, "line {}: {}{}{}", line_, path_, path_.empty() ? "" : ": ",
                 cause);
  }

  // Returns the result of `parse` on the trimmed scalar.
  template <typename Parse>
  std::invoke_result_t<Parse, std::string_view> As(Parse parse) const {
    if (node_.IsMap() || node_.IsSequence()) return Fail("it must be a single value");
    if (Trim(node_.Scalar()).empty()) return Fail("it has no value");
    auto result = parse(Trim(node_.Scalar()));
    if (!result.ok()) return Fail(Message(result.status()));
    return result;
  }

  // Like As, but stores the result in `target`.
  template <typename Parse, typename T>
  absl::Status Store(Parse parse, T& target) const {
    ASSIGN_OR_RETURN(target, As(parse));
    return absl::OkStatus();
  }

  // A single value is treated as a list of one item.
  std::vector<Field> Items() const {
    if (!node_.IsSequence()) return node_.IsNull() ? std::vector<Field>() : std::vector{*this};
    std::vector<Field> items;
    for (const YAML::Node& item : node_) {
      items.emplace_back(item, fmt::format("{}[{}]", path_, items.size()), item.Mark().line + 1);
    }
    return items;
  }

  template <typename Parse>
  absl::StatusOr<std::vector<std::string>> AsList(Parse parse) const {
    std::vector<std::string> list;
    for (const Field& item : Items()) {
      ASSIGN_OR_RETURN(list.emplace_back(), item.As(parse));
    }
    if (list.empty()) return Fail("it is empty");
    return list;
  }

  absl::StatusOr<Map> AsMap(const Keys& required, const Keys& optional) const {
    Keys known = required;
    known.insert(known.end(), optional.begin(), optional.end());
    if (!node_.IsMap()) {
      return Fail(fmt::format("expected keys and values, such as \"{}: ...\"", known[0]));
    }
    Map fields;
    for (const auto& pair : node_) {
      const std::string key(Trim(pair.first.Scalar()));
      const int line = pair.first.Mark().line + 1;
      const Field field(pair.second, path_.empty() ? key : path_ + "." + key, line);
      if (std::ranges::count(known, key) == 0) {
        return Field(pair.first, path_, line).Fail(Message(UnknownKey(key, known)));
      }
      if (!fields.emplace(key, field).second) return field.Fail("it is given twice");
    }
    for (const std::string_view key : required) {
      if (!fields.contains(std::string(key))) return Fail(fmt::format("{} is missing", key));
    }
    return fields;
  }

 private:
  YAML::Node node_;
  std::string path_;
  int line_;
};

// Parses the field `key` into `target`. Leaves `target` unchanged if there is no such field.
template <typename Parse, typename T>
absl::Status Take(const Field::Map& fields, const std::string& key, Parse parse, T& target) {
  const auto it = fields.find(key);
  return it == fields.end() ? absl::OkStatus() : it->second.Store(parse, target);
}

}  // namespace warmset::yaml
