#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "csi/kube/api.h"
#include "test/support.h"

namespace warmset::kube {

// An API server in memory, for the faults that a real one does not make on demand. Its pages hold
// two objects, and its watches come a few bytes at a time. Objects go in and out as JSON text.
class FakeServer {
 public:
  FakeServer();

  Api& api() { return api_; }

  // Makes the object at `path`, or merges into it. A new one gets its name, namespace and a uid.
  void Put(const std::string& path, std::string_view json);
  void Delete(const std::string& path);

  // The text at `pointer` in the object at `path`; JSON for an array or an object.
  std::string Text(const std::string& path, std::string_view pointer);

  // "<reason>: <message>" for each Event, oldest first.
  std::vector<std::string> Events();

  // The annotation status.warmset.io/`key` of the latest Event.
  std::string LastEventAnnotation(const std::string& key);

  // How many requests have tried to change something.
  std::size_t Writes();

  // How many watches have passed on every change so far.
  std::size_t CaughtUpWatches();

  // The status of the review of `token`. Any other token is not authenticated.
  void SetReview(const std::string& token, std::string_view status_json);

  // While it is down it ends every watch, and answers 503.
  void SetDown(bool down);

  // Writes to it get a 500, and are not counted.
  void BreakWritesTo(const std::string& path);

  // Forgets the changes so far, so that a watch from before now gets a 410.
  void Compact();

 private:
  class State;

  test::TempDir directory_;
  std::shared_ptr<State> state_;
  Api api_;
};

}  // namespace warmset::kube
