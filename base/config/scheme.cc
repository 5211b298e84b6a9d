#include "base/config/scheme.h"

#include <algorithm>
#include <utility>

namespace warmset {
namespace {

// Created on first use, because static registrations run in no fixed order. Never destroyed,
// because threads may still use it while the process exits.
std::vector<Scheme>& RegisteredSchemes() {
  static auto* const schemes = new std::vector<Scheme>();
  return *schemes;
}

}  // namespace

bool Scheme::TakesSetting(std::string_view key) const {
  return std::ranges::count(settings, key, &Setting::key) > 0;
}

SchemeRegistration::SchemeRegistration(Scheme (*describe)()) noexcept {
  RegisteredSchemes().push_back(describe());
  std::ranges::sort(RegisteredSchemes(), {},
                    [](const Scheme& scheme) { return std::pair(scheme.order, scheme.name); });
}

std::span<const Scheme> AllSchemes() { return RegisteredSchemes(); }

const Scheme* FindScheme(std::string_view name) {
  for (const Scheme& scheme : AllSchemes()) {
    if (scheme.name == name || std::ranges::count(scheme.aliases, name) > 0) return &scheme;
  }
  return nullptr;
}

const Scheme& SchemeOf(const SourceUrl& url) {
  static const Scheme unregistered;
  const Scheme* scheme = FindScheme(url.scheme);
  return scheme == nullptr ? unregistered : *scheme;
}

std::string ListSchemes() {
  std::string list;
  for (const Scheme& scheme : AllSchemes()) {
    if (!list.empty()) list += &scheme == &AllSchemes().back() ? " or " : ", ";
    list.append(scheme.name).append(scheme.mounted_on_node ? ":///" : "://");
  }
  return list;
}

}  // namespace warmset
