#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace warmset::origin {

inline constexpr std::string_view kHdfsScheme = "hdfs";

// OriginConfig::scheme_settings.
struct HdfsSettings {
  std::vector<std::string> namenodes;  // "https://nn1:9871"
  // Use the source's authority as the NameNode. This is for a host with no configured origins. No
  // configuration key sets it, so a claim can never choose an address.
  bool namenode_from_url = false;
  bool join_parts = true;
};

}  // namespace warmset::origin
