#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace warmset::origin {

inline constexpr std::string_view kHdfsScheme = "hdfs";

// OriginConfig::scheme_settings.
struct HdfsSettings {
  std::vector<std::string> namenodes;  // "https://nn1:9871"
  // The source's authority is the NameNode. No key sets this, so that a claim never chooses an
  // address: it is for a host that has no origins configured.
  bool namenode_from_url = false;
};

}  // namespace warmset::origin
