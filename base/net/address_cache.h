#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"

namespace warmset {

// libcurl takes these names for loopback, whatever DNS says.
inline bool IsLocalhostName(std::string_view host) {
  return host == "localhost" || host.ends_with(".localhost");
}

// Returns a host's IP addresses as in a URL, or none if the lookup fails. It may block for long.
using Resolver = std::function<std::vector<std::string>(const std::string& host)>;
std::vector<std::string> ResolveHost(const std::string& host);

// Looks hosts up in the background, so that hundreds of new connections do not each take a thread
// and a DNS query. Safe to call from many threads.
class AddressCache {
 public:
  AddressCache(Resolver resolver, Clock& clock);

  // Does not block. Returns nothing if no recent lookup has succeeded.
  std::vector<std::string> Find(const std::string& host);

 private:
  struct State;

  Clock& clock_;
  const std::shared_ptr<State> state_;  // A lookup cannot be cancelled, and may outlive the cache.
};

}  // namespace warmset
