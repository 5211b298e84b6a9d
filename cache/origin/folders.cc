#include "cache/origin/folders.h"

#include "base/text.h"

namespace warmset::origin {
namespace {

// "a/data" may be the source s3://b/data, or the file s3://b/data/data. A read must tell which with
// no listing at hand, so the version of the second, and rarer, begins with this.
constexpr std::string_view kNamesake = "namesake:";

class Folders : public Origin {
 public:
  explicit Folders(std::map<std::string, Folder> folders) : folders_(std::move(folders)) {}

  absl::Status List(const ListOptions& options, const PageSink& sink) override {
    if (!options.folder) {
      for (const Named& named : folders_) RETURN_IF_ERROR(ListOne(named, options, sink));
      return absl::OkStatus();
    }
    if (options.folder->empty()) return ListTop(options, sink);
    auto [named, inner] = Find(*options.folder);
    if (named == nullptr) return absl::OkStatus();
    ListOptions inside = options;
    inside.folder = std::move(inner);
    return ListOne(*named, inside, sink);
  }

  absl::StatusOr<Entry> Stat(const std::string& key, const std::stop_token& stop) override {
    const auto [named, inner] = Find(key);
    if (named == nullptr || inner.empty()) return NoSuchFile(key);
    const Folder& folder = named->second;
    absl::StatusOr<Entry> entry = folder.origin->Stat(inner, stop);
    if (absl::IsNotFound(entry.status()) && inner == folder.file_name) {
      entry = folder.origin->Stat("", stop);
    }
    if (entry.ok()) MoveInto(*named, entry->object);
    return entry;
  }

  absl::Status Read(const Object& object, std::uint64_t offset, std::span<char> out,
                    std::stop_token stop) override {
    auto [named, key] = Find(object.key);
    if (named == nullptr) return NoSuchFile(object.key);
    Object inner{.key = std::move(key), .version = object.version, .size = object.size};
    if (inner.key == named->second.file_name) {
      if (inner.version.starts_with(kNamesake)) {
        inner.version.erase(0, kNamesake.size());
      } else {
        inner.key.clear();
      }
    }
    return named->second.origin->Read(inner, offset, out, std::move(stop));
  }

  std::string Locate(std::string_view key) const override {
    const auto [named, inner] = Find(key);
    if (named == nullptr) return std::string(key);
    return named->second.origin->Locate(inner == named->second.file_name ? "" : inner);
  }

  void SetCredentials(const Credentials& /*credentials*/) override {}

 private:
  using Named = std::pair<const std::string, Folder>;

  static absl::Status NoSuchFile(std::string_view key) {
    return Error(Code::kNotFound, "there is no file {}", Quote(key));
  }

  static void MoveInto(const Named& named, Object& object) {
    const auto& [name, folder] = named;
    if (object.key.empty()) {
      object.key = folder.file_name;
    } else if (object.key == folder.file_name) {
      object.version.insert(0, kNamesake);
    } else if (object.key == "/") {
      object.key.clear();
    }
    object.key.insert(0, name + "/");
  }

  static absl::Status ListOne(const Named& named, const ListOptions& options,
                              const PageSink& sink) {
    return named.second.origin->List(options, [&](std::vector<Entry> page) {
      if (options.folder) {
        std::erase_if(page, [](const Entry& entry) { return entry.object.key == "/"; });
      }
      for (Entry& entry : page) MoveInto(named, entry.object);
      return page.empty() ? absl::OkStatus() : sink(std::move(page));
    });
  }

  // Each folder has the owner and mode of its source, which come on that one's first page.
  absl::Status ListTop(const ListOptions& options, const PageSink& sink) const {
    std::vector<Entry> tops;
    for (const auto& [name, folder] : folders_) {
      Entry& top = tops.emplace_back();
      const absl::Status status = folder.origin->List(options, [&](const std::vector<Entry>& page) {
        for (const Entry& entry : page) {
          if (entry.object.key == "/") top = entry;
        }
        return absl::AbortedError("that is enough");
      });
      if (!absl::IsAborted(status)) RETURN_IF_ERROR(status);
      top.object.key = name + "/";
    }
    return sink(std::move(tops));
  }

  // The folder that `key` is in, or null, and the rest of the key.
  std::pair<const Named*, std::string> Find(std::string_view key) const {
    const std::size_t slash = key.find('/');
    const auto found = folders_.find(std::string(key.substr(0, slash)));
    if (slash == std::string_view::npos || found == folders_.end()) return {};
    return {&*found, std::string(key.substr(slash + 1))};
  }

  const std::map<std::string, Folder> folders_;
};

}  // namespace

std::unique_ptr<Origin> JoinAsFolders(std::map<std::string, Folder> folders) {
  return std::make_unique<Folders>(std::move(folders));
}

}  // namespace warmset::origin
