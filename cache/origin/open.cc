#include "cache/origin/open.h"

#include <map>
#include <string>

namespace warmset::origin {
namespace {

using FactoryMap = std::map<std::string, OriginRegistration::Factory>;

// Created on first use, because registrations run in no fixed order. Never destroyed, because
// threads may still use it while the process exits.
FactoryMap& Factories() {
  static auto* const factories = new FactoryMap();
  return *factories;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Origin>> Open(const SourceUrl& source, const OriginConfig& config,
                                             const Credentials& credentials, Clock& clock) {
  const auto factory = Factories().find(source.scheme);
  if (factory == Factories().end()) {
    return Error(Code::kInvalidArgument, "no origin is registered for the scheme of {}",
                 QuoteUrl(source.ToString()));
  }
  return factory->second(source, config, credentials, clock);
}

OriginRegistration::OriginRegistration(std::string_view scheme, Factory factory) noexcept {
  Factories().emplace(scheme, factory);
}

}  // namespace warmset::origin
