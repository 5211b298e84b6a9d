#include "cache/origin/posix/scheme.h"

#include "base/config/scheme.h"
#include "base/config/scheme_helpers.h"
#include "base/config/units.h"
#include "base/config/yaml_field.h"

namespace warmset::origin {
namespace {

absl::Status SetReadAs(const yaml::Field& value, OriginConfig& origin) {
  ASSIGN_OR_RETURN(const yaml::Field::Map fields, value.AsMap({"uid", "gid"}, {}));
  OriginConfig::Account account;
  RETURN_IF_ERROR(Take(fields, "uid", ParseUserId, account.uid));
  RETURN_IF_ERROR(Take(fields, "gid", ParseUserId, account.gid));
  origin.read_as = account;
  return absl::OkStatus();
}

Scheme FileScheme() {
  return {
      .name = kFileScheme,
      .order = 40,
      .mounted_on_node = true,
      .has_owners = true,
      .settings = {kWritableSetting, {"readAs", SetReadAs}},
  };
}

const SchemeRegistration kFileRegistration(FileScheme);

}  // namespace
}  // namespace warmset::origin
