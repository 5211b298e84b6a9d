#include "cache/origin/hub/repository.h"

#include "base/json_fields.h"
#include "base/net/url.h"
#include "base/text.h"
#include "cache/origin/history.h"
#include "cache/origin/http_reads.h"

namespace warmset::origin {
namespace {

struct TreePage {
  std::vector<Entry> entries;
  std::string next_url;
};

struct CommitsPage {
  std::vector<HubCommit> commits;  // Newest first.
  std::string next_url;
};

bool IsHash(std::string_view text) {
  return IsHex(text) && (text.size() == 40 || text.size() == 64);
}

// From `Link: <URL>; rel="next"`. Empty on the last page.
absl::StatusOr<std::string> NextUrlOf(const HubClient::Reply& reply) {
  const std::string_view links = reply.response.Header("link");
  const std::size_t end = links.rfind('>', links.find(R"(rel="next")"));
  const std::size_t start = links.rfind('<', end) + 1;
  if (links.find(R"(rel="next")") == links.npos || end == links.npos) return "";
  std::string url = ResolveUrl(reply.url, links.substr(start, end - start));
  if (url == reply.url) return BrokenListing("its next page is itself");
  return url;
}

absl::StatusOr<CommitsPage> ParseCommits(const HubClient::Reply& reply) {
  const nlohmann::json items = ParseJson(reply.response.body);
  if (!items.is_array()) return BrokenListing("it is cut short, or is not from the Hub");
  CommitsPage page;
  for (const nlohmann::json& item : items) {
    HubCommit& commit = page.commits.emplace_back(HubCommit{JsonText(item, "id")});
    if (!IsHash(commit.id) ||
        !absl::ParseTime(absl::RFC3339_full, JsonText(item, "date"), &commit.time, nullptr))
      return BrokenListing("a commit lacks its id or its date");
  }
  ASSIGN_OR_RETURN(page.next_url, NextUrlOf(reply));
  return page;
}

absl::StatusOr<TreePage> ParseTree(const HubClient::Reply& reply, const std::string& directory,
                                   absl::Time time) {
  const nlohmann::json items = ParseJson(reply.response.body);
  if (!items.is_array()) return BrokenListing("it is cut short, or is not from the Hub");
  TreePage page;
  for (const nlohmann::json& item : items) {
    Entry entry{.object = {JsonText(item, "path")}, .modified = time};
    const std::string shown = Quote(Excerpt(entry.object.key));
    if (entry.object.key.size() <= directory.size() || !entry.object.key.starts_with(directory))
      return BrokenListing(shown + " is outside the requested directory");
    if (JsonText(item, "type") == "directory") {
      entry.object.key += '/';
    } else {
      // For a large file, `oid` is that of its pointer in git.
      entry.object.version = JsonText(item.contains("lfs") ? item["lfs"] : item, "oid");
      const auto size = ParseNumber<std::uint64_t>(JsonText(item, "size"));
      if (!size || !IsHash(entry.object.version))
        return BrokenListing(shown + " lacks a size or a hash");
      entry.object.size = *size;
    }
    page.entries.push_back(std::move(entry));
  }
  ASSIGN_OR_RETURN(page.next_url, NextUrlOf(reply));
  return page;
}

}  // namespace

std::string HubRepository::Url() const {
  return fmt::format("{}/{}{}", client_.url(), source_.type == "models" ? "" : source_.type + "/",
                     source_.repository);
}

std::string HubRepository::FileUrl(const std::string& commit, const std::string& path) const {
  return fmt::format("{}/resolve/{}/{}", Url(), commit, UrlEncode(path, "/"));
}

std::string HubRepository::ApiUrl(std::string_view rest) const {
  return fmt::format("{}/api/{}/{}/{}", client_.url(), source_.type, source_.repository, rest);
}

absl::StatusOr<HubClient::Reply> HubRepository::Get(const std::string& url,
                                                    absl::Duration stall_limit,
                                                    const std::stop_token& stop) {
  return client_.Send(HubClient::Kind::kApi,
                      {.url = url, .stall_limit = stall_limit, .stop = stop});
}

absl::StatusOr<HubCommit> HubRepository::Resolve(const ListOptions& options) {
  // Without `expand`, the reply names every file.
  const std::string url = ApiUrl(fmt::format("revision/{}?expand=sha&expand=lastModified{}",
                                             UrlEncode(source_.revision),
                                             source_.type == "spaces" ? "" : "&expand=gated"));
  const auto attempt = [&](absl::Duration stall_limit) -> absl::StatusOr<HubCommit> {
    ASSIGN_OR_RETURN(const HubClient::Reply reply, Get(url, stall_limit, options.stop));
    const nlohmann::json info = ParseJson(reply.response.body);
    HubCommit commit{JsonText(info, "sha")};
    if (!IsHash(commit.id)) return Error(Code::kUnavailable, "the Hub's reply names no commit");
    absl::ParseTime(absl::RFC3339_full, JsonText(info, "lastModified"), &commit.time, nullptr);
    // Reading a file would not tell, because anybody may read the README and the licence.
    if (const nlohmann::json& gated = JsonMember(info, "gated"); gated.is_string() || gated == true)
      RETURN_IF_ERROR(Get(ApiUrl("auth-check"), stall_limit, options.stop).status());
    return commit;
  };
  ASSIGN_OR_RETURN(const HubCommit head, RetryPage(clock_, options.timeout, options.stop, attempt));
  return options.as_of ? LastCommitBefore(*options.as_of, head.id, options) : head;
}

absl::StatusOr<HubCommit> HubRepository::LastCommitBefore(absl::Time time, const std::string& head,
                                                          const ListOptions& options) {
  for (std::string url = ApiUrl("commits/" + head); !url.empty();) {
    const auto attempt = [&](absl::Duration stall_limit) -> absl::StatusOr<CommitsPage> {
      ASSIGN_OR_RETURN(const HubClient::Reply reply, Get(url, stall_limit, options.stop));
      return ParseCommits(reply);
    };
    ASSIGN_OR_RETURN(CommitsPage page, RetryPage(clock_, options.timeout, options.stop, attempt));
    for (const HubCommit& commit : page.commits) {
      if (commit.time <= time) return commit;
    }
    url = std::move(page.next_url);
  }
  return NoHistoryError("the revision has no commit that is so old");
}

absl::Status HubRepository::ListTree(const HubCommit& commit, const std::string& directory,
                                     bool recursive, const ListOptions& options,
                                     const PageSink& sink) {
  const std::string path = directory.empty() ? "" : "/" + directory.substr(0, directory.size() - 1);
  std::string url =
      ApiUrl(fmt::format("tree/{}{}?recursive={}", commit.id, UrlEncode(path, "/"), recursive));
  while (!url.empty()) {
    const auto attempt = [&](absl::Duration stall_limit) -> absl::StatusOr<TreePage> {
      ASSIGN_OR_RETURN(const HubClient::Reply reply, Get(url, stall_limit, options.stop));
      return ParseTree(reply, directory, commit.time);
    };
    ASSIGN_OR_RETURN(TreePage page, RetryPage(clock_, options.timeout, options.stop, attempt));
    url = std::move(page.next_url);
    if (!page.entries.empty()) RETURN_IF_ERROR(sink(std::move(page.entries)));
  }
  return absl::OkStatus();
}

}  // namespace warmset::origin
