#include "base/net/address_cache.h"

#include <netdb.h>

#include <array>
#include <map>

#include "base/threads.h"

namespace warmset {
namespace {

// S3's records live for 5 s, and each answer names other servers.
constexpr absl::Duration kLookUpAgainAfter = absl::Seconds(5);
constexpr absl::Duration kMaxAddressAge = absl::Seconds(30);

}  // namespace

std::vector<std::string> ResolveHost(const std::string& host) {
  if (IsLocalhostName(host)) return {};
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return {};
  std::vector<std::string> addresses;
  for (const addrinfo* at = found; at != nullptr; at = at->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(at->ai_addr, at->ai_addrlen, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    const std::string address = text.data();
    addresses.push_back(at->ai_family == AF_INET6 ? "[" + address + "]" : address);
  }
  freeaddrinfo(found);
  return addresses;
}

struct AddressCache::State {
  struct Host {
    std::vector<std::string> addresses;
    absl::Time expiry = absl::InfinitePast();
    absl::Time next_lookup = absl::InfinitePast();
  };

  const Resolver resolver;
  Mutex mutex;
  std::map<std::string, Host> hosts ABSL_GUARDED_BY(mutex);
};

AddressCache::AddressCache(Resolver resolver, Clock& clock)
    : clock_(clock), state_(new State{std::move(resolver)}) {}

std::vector<std::string> AddressCache::Find(const std::string& host) {
  const absl::Time now = clock_.Now();
  const MutexLock lock(state_->mutex);
  State::Host& known = state_->hosts[host];
  if (now >= known.next_lookup) {
    known.next_lookup = absl::InfiniteFuture();
    SpawnDetached([state = state_, host, now] {
      std::vector<std::string> addresses = state->resolver(host);
      const MutexLock again(state->mutex);
      State::Host& found = state->hosts[host];
      if (!addresses.empty()) found = {std::move(addresses), now + kMaxAddressAge};
      found.next_lookup = now + kLookUpAgainAfter;
    });
  }
  return now < known.expiry ? known.addresses : std::vector<std::string>();
}

}  // namespace warmset
