#pragma once

#include <memory>
#include <string_view>

#include "base/clock.h"
#include "base/config/config.h"
#include "base/config/credentials.h"
#include "base/config/source.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// The origin for `source`, from the factory of its scheme. Sends nothing yet.
//   InvalidArgument: there is no such factory; a program gets them by linking `origins`.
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
