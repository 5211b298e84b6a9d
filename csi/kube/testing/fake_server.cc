#include "csi/kube/testing/fake_server.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "base/files.h"
#include "base/net/url.h"
#include "base/text.h"

namespace warmset::kube {
namespace {

HttpResponse Failure(int code) { return {code, {}, R"({"message": "injected"})"}; }
HttpResponse Success(const Json& body) { return {200, {}, body.dump()}; }

// A path is GROUP/namespaces/NAMESPACE/RESOURCE/NAME, or GROUP/RESOURCE/NAME.
std::string NamespaceOf(const std::string& path) {
  const std::vector<std::string_view> parts = Split(path, "/");
  return std::string(parts[parts.size() - 4] == "namespaces" ? parts[parts.size() - 3] : "");
}

bool Within(const std::string& collection, const std::string& path) {
  std::string parent = path.substr(0, path.rfind('/'));
  if (parent == collection) return true;
  const std::string scope = "/namespaces/" + NamespaceOf(path);
  if (const auto at = parent.find(scope); at != std::string::npos) parent.erase(at, scope.size());
  return parent == collection;
}

// A selector is empty, or "a.b=c", encoded.
bool Selects(const std::string& selector, const Json& object) {
  if (selector.empty()) return true;
  const std::string field = selector.substr(0, selector.find('%'));
  std::string pointer = "/" + field;
  std::ranges::replace(pointer, '.', '/');
  return selector == UrlEncode(field + "=" + TextAt(object, pointer));
}

}  // namespace

class FakeServer::State : public HttpClient {
 public:
  absl::StatusOr<HttpResponse> Send(const HttpRequest& request) override {
    const std::vector<std::string_view> parts = Split(request.url, "?&");
    std::string path(parts[0]);
    if (path.ends_with("/status")) path.erase(path.rfind('/'));
    TextMap query;
    for (const std::string_view part : parts) {
      query[std::string(part.substr(0, part.find('=')))] = part.substr(part.find('=') + 1);
    }
    if (query.contains("watch"))
      return Watch(path, query["fieldSelector"], std::stoul(query["resourceVersion"]), request);

    const MutexLock lock(mutex);
    if (down) return Failure(503);
    if (request.method != "GET" && path == broken) return Failure(500);
    if (request.method != "GET") ++writes;
    if (query.contains("limit")) return List(path, query);
    if (request.method == "POST") return Create(path, Json::parse(request.body));
    if (!objects.contains(path)) return Failure(404);
    if (request.method == "GET") return Success(objects[path]);
    const Json patch = Json::parse(request.body);
    constexpr std::string_view kVersion = "/metadata/resourceVersion";
    const std::string version = TextAt(patch, kVersion);
    if (!version.empty() && version != TextAt(objects[path], kVersion)) return Failure(409);
    return Success(Merge(path, patch));
  }

  const Json& Merge(const std::string& path, const Json& patch)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    Json& object = objects[path];
    if (object.is_null()) {
      object["metadata"] = {{"name", path.substr(path.rfind('/') + 1)},
                            {"namespace", NamespaceOf(path)},
                            {"uid", fmt::format("uid-{}", changes.size())}};
    }
    object.merge_patch(patch);
    Log(path, "MODIFIED");
    return object;
  }

  void Log(const std::string& path, const char* type) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    objects[path]["metadata"]["resourceVersion"] = std::to_string(changes.size() + 1);
    changes.emplace_back(path, Json{{"type", type}, {"object", objects[path]}});
  }

  Mutex mutex;
  std::map<std::string, Json> objects ABSL_GUARDED_BY(mutex);
  std::vector<std::pair<std::string, Json>> changes ABSL_GUARDED_BY(mutex);
  std::size_t oldest ABSL_GUARDED_BY(mutex) = 0;
  std::vector<std::string> events ABSL_GUARDED_BY(mutex);
  Json last_event ABSL_GUARDED_BY(mutex);
  std::map<std::string, Json> reviews ABSL_GUARDED_BY(mutex);
  std::size_t writes ABSL_GUARDED_BY(mutex) = 0;
  std::map<const HttpRequest*, std::size_t> delivered ABSL_GUARDED_BY(mutex);  // By watch.
  std::string broken ABSL_GUARDED_BY(mutex);
  bool down ABSL_GUARDED_BY(mutex) = false;

 private:
  HttpResponse Create(const std::string& collection, const Json& object)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (collection.ends_with("/tokenreviews")) {
      return Success({{"status", reviews[TextAt(object, "/spec/token")]}});
    }
    if (collection.ends_with("/token")) {
      const std::string token =
          fmt::format("{} for {} #{}", collection, TextAt(object, "/spec/audiences/0"), writes);
      return Success(
          {{"status", {{"token", token}, {"expirationTimestamp", "2100-01-01T00:00:00Z"}}}});
    }
    if (collection.ends_with("/events")) {
      events.push_back(TextAt(object, "/reason") + ": " + TextAt(object, "/message"));
      last_event = object;
      return Success(object);
    }
    const std::string path = collection + "/" + TextAt(object, "/metadata/name");
    return objects.contains(path) ? Failure(409) : Success(Merge(path, object));
  }

  HttpResponse List(const std::string& collection, TextMap& query)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    Json page = {{"metadata", {{"resourceVersion", std::to_string(changes.size())}}}};
    for (const auto& [path, object] : objects) {
      if (!Within(collection, path) || ToHex(path) < query["continue"] ||
          !Selects(query["fieldSelector"], object)) {
        continue;
      }
      if (page["items"].size() == 2) {
        page["metadata"]["continue"] = ToHex(path);
        break;
      }
      page["items"].push_back(object);
    }
    return Success(page);
  }

  absl::StatusOr<HttpResponse> Watch(const std::string& collection, const std::string& selector,
                                     std::size_t next, const HttpRequest& request) {
    const HttpResponse head{200};
    const absl::Cleanup forget = [&] {
      const MutexLock lock(mutex);
      delivered.erase(&request);
    };
    do {
      std::string lines;
      {
        const MutexLock lock(mutex);
        if (down) return Failure(503);
        delivered[&request] = next;
        if (next < oldest) lines = "{\"type\": \"ERROR\", \"object\": {\"code\": 410}}\n";
        for (; next < changes.size(); ++next) {
          if (!Within(collection, changes[next].first)) continue;
          Json change = changes[next].second;
          if (!Selects(selector, change["object"])) change["type"] = "DELETED";
          lines += change.dump() + "\n";
        }
      }
      for (std::size_t at = 0; at < lines.size(); at += 7) {
        RETURN_IF_ERROR(request.on_body(head, lines.substr(at, 7)));
      }
    } while (Clock::Real().SleepFor(absl::Milliseconds(2), request.stop));
    return absl::CancelledError("stopped");
  }
};

FakeServer::FakeServer()
    : state_(std::make_shared<State>()), api_(state_, "", directory_ / "token") {
  test::Ok(ReplaceFile(directory_ / "token", "token\n"));
}

void FakeServer::Put(const std::string& path, std::string_view json) {
  const MutexLock lock(state_->mutex);
  state_->Merge(path, Json::parse(json));
}

void FakeServer::Delete(const std::string& path) {
  const MutexLock lock(state_->mutex);
  state_->Log(path, "DELETED");
  state_->objects.erase(path);
}

std::string FakeServer::Text(const std::string& path, std::string_view pointer) {
  const MutexLock lock(state_->mutex);
  const Json& value = At(state_->objects.at(path), pointer);
  return value.is_structured() ? value.dump() : TextAt(value, "");
}

std::vector<std::string> FakeServer::Events() {
  const MutexLock lock(state_->mutex);
  return state_->events;
}

std::string FakeServer::LastEventAnnotation(const std::string& key) {
  const MutexLock lock(state_->mutex);
  return TextAt(state_->last_event, "/metadata/annotations/status.warmset.io~1" + key);
}

std::size_t FakeServer::Writes() {
  const MutexLock lock(state_->mutex);
  return state_->writes;
}

std::size_t FakeServer::CaughtUpWatches() {
  const MutexLock lock(state_->mutex);
  return std::ranges::count_if(
      state_->delivered,
      [all = state_->changes.size()](const auto& watch) { return watch.second == all; });
}

void FakeServer::SetReview(const std::string& token, std::string_view status_json) {
  const MutexLock lock(state_->mutex);
  state_->reviews[token] = Json::parse(status_json);
}

void FakeServer::SetDown(bool down) {
  const MutexLock lock(state_->mutex);
  state_->down = down;
}

void FakeServer::BreakWritesTo(const std::string& path) {
  const MutexLock lock(state_->mutex);
  state_->broken = path;
}

void FakeServer::Compact() {
  const MutexLock lock(state_->mutex);
  state_->oldest = state_->changes.size();
}

}  // namespace warmset::kube
