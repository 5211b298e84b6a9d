// Tests against a Hub in memory, which behaves as the Hub's own client expects.

#include "cache/origin/hub/origin.h"

#include <catch2/catch.hpp>
#include <future>
#include <map>
#include <nlohmann/json.hpp>

#include "base/net/url.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cache/origin/hub/scheme.h"
#include "cache/origin/testing/calls.h"
#include "cache/origin/testing/conformance.h"
#include "cache/origin/testing/scripted_http.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset::origin {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;
using Strings = std::vector<std::string>;

// The repository org/model. Each change is a commit, and downloads are redirected to signed links.
struct FakeHub : Backend {
  using Files = std::map<std::string, std::string>;

  struct Client : HttpClient {
    explicit Client(FakeHub& owner) : hub(owner) {}

    absl::StatusOr<HttpResponse> Send(const HttpRequest& request) override {
      if (request.stop.stop_requested()) return absl::CancelledError("it was cancelled");
      HttpResponse reply = hub.Handle(request);
      if (reply.status / 100 == 2 && request.on_body)
        RETURN_IF_ERROR(request.on_body(reply, std::exchange(reply.body, "")));
      return reply;
    }

    FakeHub& hub;
  };

  Origin& origin() override { return *opened; }
  void Put(const std::string& key, const std::string& bytes) override {
    Commit()[key.empty() ? "a set" : "a set/" + key] = bytes;
  }
  void Remove(const std::string& key) override { Commit().erase("a set/" + key); }
  bool KeepsVersions() const override { return true; }

  std::unique_ptr<Origin> Open(const std::string& url = "hf://org/model/a set") {
    return Ok(OpenHub(Ok(SourceUrl::Parse(url)), {}, {.session_token = "hunter2"},
                      std::make_unique<Client>(*this), clock));
  }

  Files& Commit() { return commits.emplace_back(Files(commits.back())); }
  static std::string IdOf(std::size_t commit) { return fmt::format("{:040}", commit); }
  static HttpResponse Failure(int status, const std::string& code) {
    return {status, {{"x-error-code", code}}};
  }

  HttpResponse Handle(const HttpRequest& request) {
    const MutexLock lock(mutex);
    requests.push_back(request);
    if (fault && request.url.find(fault_at) != std::string::npos) return *fault;
    const std::string path = *UrlDecode(Split(request.url, "?")[0]);
    const auto after = [&](std::string_view prefix) {
      return path.starts_with(prefix) ? std::optional(path.substr(prefix.size())) : std::nullopt;
    };
    if (const auto rest = after("https://huggingface.co/api/models/org/model/")) {
      if (rest->starts_with("tree/")) return Tree(rest->substr(5), request.url);
      const nlohmann::json info = {{"sha", IdOf(commits.size() - 1)},
                                   {"gated", gated},
                                   {"lastModified", "2026-01-02T03:04:05.000Z"}};
      return {200, {}, info.dump()};
    }
    if (const auto rest = after("https://huggingface.co/org/model/resolve/")) {
      if (std::stoul(*rest) < oldest_commit) return Failure(404, "RevisionNotFound");
      return {307, {{"location", "/api/resolve-cache/" + UrlEncode(*rest, "/")}}};
    }
    if (const auto rest = after("https://huggingface.co/api/resolve-cache/")) {
      return {302,
              {{"location",
                fmt::format("https://cdn.test/{}?signed={}", UrlEncode(*rest, "/"), signature)}}};
    }
    if (!request.url.ends_with(fmt::format("?signed={}", signature))) return {403};
    const std::string file = *after("https://cdn.test/");
    const std::string& bytes = commits[std::stoul(file)].at(file.substr(41));
    const std::string range = HeaderOf(request, "range");
    if (range.empty()) return {200, {}, bytes};
    const std::size_t first = std::stoul(range.substr(6));
    const std::size_t last = std::stoul(range.substr(range.find('-') + 1));
    return {206,
            {{"content-range", fmt::format("bytes {}-{}/{}", first, last, bytes.size())}},
            bytes.substr(first, last - first + 1)};
  }

  // Three entries to a page.
  HttpResponse Tree(const std::string& commit_and_path, const std::string& url) {
    const std::string directory =
        commit_and_path.size() > 40 ? commit_and_path.substr(41) + "/" : "";
    const bool recursive = url.find("recursive=true") != std::string::npos;
    std::map<std::string, nlohmann::json> all;
    bool exists = directory.empty();
    for (const auto& [name, bytes] : commits[std::stoul(commit_and_path)]) {
      if (!name.starts_with(directory)) continue;
      exists = true;
      std::size_t slash = directory.size() - 1;
      while ((slash = name.find('/', slash + 1)) != std::string::npos) {
        all[name.substr(0, slash)] = {{"type", "directory"}, {"path", name.substr(0, slash)}};
        if (!recursive) break;
      }
      if (slash != std::string::npos || name.ends_with('/')) continue;
      all[name] = {{"type", "file"},
                   {"path", name},
                   {"size", bytes.size()},
                   {"oid", IdOf(0)},
                   {"lfs", {{"oid", ToHex(Sha256(bytes))}}}};
    }
    if (!exists) return Failure(404, "EntryNotFound");
    const std::size_t at = url.find("&cursor=");
    const std::size_t first = at == std::string::npos ? 0 : std::stoul(url.substr(at + 8));
    nlohmann::json page = nlohmann::json::array();
    for (auto it = std::next(all.begin(), std::ptrdiff_t(first));
         it != all.end() && page.size() < 3; ++it)
      page.push_back(it->second);
    HttpResponse reply{200, {}, page.dump()};
    if (first + 3 < all.size())
      reply.headers["link"] =
          fmt::format(R"(<{}&cursor={}>; rel="next")", url.substr(0, at), first + 3);
    return reply;
  }

  std::size_t Count(std::string_view part) const {
    return std::ranges::count_if(requests, [&](const HttpRequest& request) {
      return request.url.find(part) != std::string::npos;
    });
  }

  Mutex mutex;
  std::vector<Files> commits{1};
  std::size_t oldest_commit = 0;
  int signature = 0;
  nlohmann::json gated = false;
  std::optional<HttpResponse> fault;
  std::string fault_at;
  std::vector<HttpRequest> requests;
  test::FakeClock clock;
  const std::unique_ptr<Origin> opened = Open();
};

TEST_CASE_METHOD(FakeHub, "The Hub conforms") { CheckConformance(*this); }

TEST_CASE_METHOD(FakeHub, "A listing is of one commit, whatever is pushed meanwhile") {
  for (const char* key : {"a", "b", "c", "d"}) Put(key, "old");
  std::vector<Entry> entries;
  Ok(origin().List({}, [&](const std::vector<Entry>& page) {
    entries.insert(entries.end(), page.begin(), page.end());
    Put("d", "new");
    return absl::OkStatus();
  }));
  CHECK(Ok(ReadString(origin(), entries.at(3).object, 0, 3)) == "old");
}

TEST_CASE_METHOD(FakeHub, "Revisions share the location of a file, and differ by its version") {
  CHECK(Open("hf://org/model@v1")->Locate("a set/x") == origin().Locate("x"));
  CHECK(Open("hf://datasets/org/model")->Locate("a set/x") != origin().Locate("x"));
}

TEST_CASE_METHOD(FakeHub, "All ranges of a file share one link, which is renewed when it expires") {
  Put("a", "0123456789");
  const Object object = Ok(origin().Stat("a", {})).object;
  for (std::size_t resolves = 1; resolves <= 2; ++resolves, ++signature) {
    std::vector<std::future<std::string>> reads(10);
    for (std::size_t i = 0; i < reads.size(); ++i)
      reads[i] =
          std::async(std::launch::async, [&, i] { return Ok(ReadString(origin(), object, i, 1)); });
    for (std::size_t i = 0; i < reads.size(); ++i) CHECK(reads[i].get() == std::to_string(i));
    CHECK(Count("/resolve/") == resolves);
  }
  for (const HttpRequest& request : requests) {
    const bool to_hub = request.url.starts_with("https://huggingface.co/");
    CHECK(HeaderOf(request, "authorization") == (to_hub ? "Bearer hunter2" : ""));
  }

  fault = HttpResponse{403};
  fault_at = "cdn.test";
  CHECK_THAT(Refusal(ReadString(origin(), object, 0, 1), Code::kFailedPrecondition),
             !Contains("signed"));
}

TEST_CASE_METHOD(FakeHub, "The token goes to no other scheme, host or port") {
  Put("a", "x");
  const std::string elsewhere =
      GENERATE("https://huggingface.co.test/", "https://huggingface.co:444/",
               "http://huggingface.co/", "//cdn.test/", "https://huggingface.co@cdn.test/");
  fault = GENERATE_REF(HttpResponse{302, {{"location", elsewhere}}},
                       HttpResponse{200, {{"link", "<" + elsewhere + R"(>; rel="next")"}}, "[]"});
  fault_at = "/tree/";
  CHECK_FALSE(ListKeys(origin(), {.timeout = absl::ZeroDuration()}).ok());
  for (const HttpRequest& request : requests)
    CHECK(HeaderOf(request, "authorization").empty() !=
          request.url.starts_with("https://huggingface.co/api"));
}

TEST_CASE_METHOD(FakeHub,
                 "A file from an earlier process's listing is read only if it is unchanged") {
  for (const char* key : {"same", "changed", "gone"}) Put(key, "old");
  const std::vector<Entry> listed = Ok(ListAll(origin()));
  Put("changed", "new");
  Remove("gone");
  const std::unique_ptr<Origin> restarted = Open();
  CHECK(IsStaleVersion(ReadString(*restarted, listed[0].object, 0, 3).status()));
  CHECK(absl::IsNotFound(ReadString(*restarted, listed[1].object, 0, 3).status()));
  CHECK(Ok(ReadString(*restarted, listed[2].object, 0, 3)) == "old");

  oldest_commit = commits.size() - 1;  // As when the history is squashed.
  CHECK(IsStaleVersion(ReadString(origin(), listed[0].object, 0, 3).status()));
  CHECK(Ok(ReadString(origin(), listed[2].object, 0, 3)) == "old");
}

TEST_CASE_METHOD(FakeHub, "A node that was given its listing finds the commit once") {
  for (const char* key : {"a/x", "b/x", "c/x"}) Put(key, "old");
  const std::vector<Entry> listed = Ok(ListAll(origin()));
  requests.clear();
  const std::unique_ptr<Origin> peer = Open();
  for (const Entry& entry : listed) Ok(ReadString(*peer, entry.object, 0, entry.object.size));
  CHECK(Count("/revision/") == 1);
}

TEST_CASE_METHOD(FakeHub, "After a 429, nothing is sent until the limit is reset") {
  Put("a", "x");
  fault = HttpResponse{429, {{"ratelimit", R"("api";r=0;t=120)"}}};
  CHECK(IsThrottled(ListKeys(origin(), {.timeout = absl::Seconds(110)}).status()));
  CHECK(requests.size() == 1);
  fault.reset();
  CHECK(Ok(ListKeys(origin())) == Strings{"a"});
}

TEST_CASE_METHOD(FakeHub, "The Hub's errors say what to do") {
  Put("a", "x");
  gated = "manual";
  const auto [at, reply, code, cause] =
      GENERATE(table<std::string, HttpResponse, Code, std::string>({
          {"auth-check", Failure(403, "GatedRepo"), Code::kPermissionDenied,
           "is gated: accept its terms"},
          {"revision", Failure(404, "RepoNotFound"), Code::kPermissionDenied,
           "does not exist, or it is private"},
          {"revision", Failure(404, "RevisionNotFound"), Code::kNotFound, "no such revision"},
          {"revision", {401}, Code::kUnauthenticated, "HF_TOKEN is not valid"},
          {"revision", {200, {}, "<html/>"}, Code::kUnavailable, "names no commit"},
          {"tree", {404, {}, "<html/>"}, Code::kUnavailable, "check its address"},
          {"tree",
           {200, {}, R"([{"path": "a set/a", "size": 1, "oid": "****"}])"},
           Code::kUnavailable,
           "hash"},
          {"tree", {200, {}, R"([{"path": "other"}, 7])"}, Code::kUnavailable, "outside"},
      }));
  fault_at = at;
  fault = reply;
  CHECK_THAT(Refusal(ListKeys(origin()), code), Contains(cause) && !Contains("hunter2"));
}

TEST_CASE("A Hub URL has one normal form") {
  const auto [text, normal, revision, path] =
      GENERATE(table<std::string, std::string, std::string, std::string>({
          {"hf://models/org/m@main/", "hf://org/m", "main", ""},
          {"hf://datasets/org/d@v1.2/train/a@b", "hf://datasets/org/d@v1.2/train/a@b", "v1.2",
           "train/a@b"},
          {"hf://org/m@refs/pr/7/onnx", "hf://org/m@refs%2Fpr%2F7/onnx", "refs/pr/7", "onnx"},
          {"hf://org/m@dev%2fa+b", "hf://org/m@dev%2Fa%2Bb", "dev/a+b", ""},
      }));
  const SourceUrl url = Ok(SourceUrl::Parse(text));
  CHECK(url.ToString() == normal);
  CHECK(Ok(SourceUrl::Parse(normal)) == url);
  CHECK(Ok(HubSource::Parse(url)).revision == revision);
  CHECK(Ok(HubSource::Parse(url)).path == path);
}

TEST_CASE("A bad Hub URL is refused, and a token in it is not repeated") {
  for (const char* text :
       {"hf://", "hf://gpt2", "hf://datasets/org", "hf://org/m@", "hf://org/m@..%2Fx",
        "hf://org/m?x", "hf://buckets/org/b", "hf://hunter2@org/m", "hf://u:a/hunter2@org/m"}) {
    INFO(text);
    CHECK_THAT(Refusal(SourceUrl::Parse(text)), !Contains("hunter2"));
  }
}

TEST_CASE("An origin's prefix covers every revision of its repositories, and nothing else") {
  const auto covers = [](const char* prefix, const char* source) {
    return Ok(SourceUrl::ParsePrefix(prefix)).Covers(Ok(SourceUrl::Parse(source)));
  };
  CHECK(covers("hf://org", "hf://org/m@v1"));
  CHECK(covers("hf://org/m", "hf://org/m@v1/a"));
  CHECK(covers("hf://datasets/org/d", "hf://datasets/org/d@v1"));
  CHECK_FALSE(covers("hf://org/m", "hf://org/m2@v1"));
  CHECK_FALSE(covers("hf://org/m@v1", "hf://org/m"));
  CHECK_FALSE(covers("hf://org/m/a", "hf://org/m/a@b"));
  CHECK_FALSE(covers("hf://org", "hf://datasets/org/d"));
}

}  // namespace
}  // namespace warmset::origin
