#pragma once

#include <memory>
#include <string_view>

#include "base/clock.h"
#include "base/config/config.h"
#include "base/config/credentials.h"
#include "base/config/source.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// Creates the origin for `source` with the factory of its scheme. Sends no request.
//   InvalidArgument: the scheme has no factory. A program gets the factories by linking `origins`.
absl::StatusOr<std::unique_ptr<Origin>> Open(const SourceUrl& source, const OriginConfig& config,
                                             const Credentials& credentials, Clock& clock);

// Registers the factory of a scheme before main begins. Define it at namespace scope:
//   const OriginRegistration kS3Factory(kS3Scheme, MakeS3Origin);
// base/config/scheme.h says what else a new origin needs.
class OriginRegistration {
 public:
  using Factory = decltype(&Open);

  OriginRegistration(std::string_view scheme, Factory factory) noexcept;
};

}  // namespace warmset::origin
