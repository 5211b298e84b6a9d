#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "csi/kube/api.h"
#include "test/support.h"

namespace warmset::kube {

// An in-memory API server that can inject failures. A list page has two objects, and a watch
// delivers a few bytes at a time. Objects go in and out as JSON text.
class FakeServer {
 public:
  FakeServer();

  Api& api() { return api_; }

  // Creates the object at `path`, or merges into it. A new object gets a name, namespace and uid.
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

  // How many watches have delivered every change so far.
  std::size_t CaughtUpWatches();

  // Sets the TokenReview status for `token`. Any other token is not authenticated.
  void SetReview(const std::string& token, std::string_view status_json);

  // While down, the server ends every watch and replies 503.
  void SetDown(bool down);

  // Writes to `path` get a 500, and Writes does not count them.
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
