#include "cache/origin/composite.h"

#include <algorithm>

#include "base/text.h"
#include "cache/origin/mutator.h"

namespace warmset::origin {
namespace {

// The key "a/data" can mean the single-file source s3://b/data, or the file s3://b/data/data in a
// directory source. A read must tell them apart without a listing, so versions of the second, rarer
// kind start with this prefix.
constexpr std::string_view kSameNamePrefix = "namesake:";

class CompositeOrigin : public Origin, private Mutator {
 public:
  explicit CompositeOrigin(std::map<std::string, Directory> directories)
      : directories_(std::move(directories)) {}

  absl::Status List(const ListOptions& options, const PageSink& sink) override {
    if (!options.directory) {
      for (const Named& named : directories_) {
        bool listed = named.second.origin->mutator() == nullptr;  // A writable one may be empty.
        RETURN_IF_ERROR(ListOne(named, options, [&](std::vector<Entry> page) {
          // An index ignores the parts of an upload.
          listed = listed || !std::ranges::all_of(page, [](const Entry& entry) {
                     return IsScratchName(entry.object.key.substr(entry.object.key.rfind('/') + 1));
                   });
          return sink(std::move(page));
        }));
        if (!listed) RETURN_IF_ERROR(sink({Entry{{named.first + "/"}}}));
      }
      return absl::OkStatus();
    }
    if (options.directory->empty()) return ListRoot(options, sink);
    auto [named, inner] = Find(*options.directory);
    if (named == nullptr) return absl::OkStatus();
    ListOptions inside = options;
    inside.directory = std::move(inner);
    return ListOne(*named, inside, sink);
  }

  absl::StatusOr<Entry> Stat(const std::string& key, const std::stop_token& stop) override {
    const auto [named, inner] = Find(key);
    if (named == nullptr || inner.empty()) return NoSuchFile(key);
    const Directory& directory = named->second;
    absl::StatusOr<Entry> entry = directory.origin->Stat(inner, stop);
    if (absl::IsNotFound(entry.status()) && inner == directory.file_name) {
      entry = directory.origin->Stat("", stop);
    }
    if (entry.ok()) ToOuterObject(*named, entry->object);
    return entry;
  }

  absl::Status Read(const Object& object, std::uint64_t offset, std::span<char> out,
                    std::stop_token stop) override {
    ASSIGN_OR_RETURN(const auto inner, ToInnerObject(object));
    return inner.first->Read(inner.second, offset, out, std::move(stop));
  }

  absl::Status Stream(const Object& object, std::uint64_t offset, std::size_t size,
                      Destination& destination, const std::stop_token& stop) override {
    ASSIGN_OR_RETURN(const auto inner, ToInnerObject(object));
    return inner.first->Stream(inner.second, offset, size, destination, stop);
  }

  std::string Locate(std::string_view key) const override {
    const auto [named, inner] = Find(key);
    if (named == nullptr) return std::string(key);
    return named->second.origin->Locate(inner == named->second.file_name ? "" : inner);
  }

  void SetCredentials(const Credentials& /*credentials*/) override {}

  Mutator* mutator() override {
    const auto writable = [](const Named& named) {
      return named.second.origin->mutator() != nullptr;
    };
    return std::ranges::any_of(directories_, writable) ? this : nullptr;
  }

 private:
  using Named = std::pair<const std::string, Directory>;

  // The writable source that holds a key, and the key relative to that source.
  struct Route {
    Entry ToOuter(Entry entry) const {
      if (entry.object.key.empty()) entry.object.key = "/";
      ToOuterObject(*named, entry.object);
      return entry;
    }

    const Named* named;
    Mutator* mutator;
    std::string key;
  };

  // Only SetAttributes and PreserveDirectory may target a source's root directory.
  absl::StatusOr<Route> RouteOf(const std::string& key, bool allow_root = false) const {
    auto [named, inner] = Find(key);
    if (named == nullptr || (inner.empty() && !allow_root)) {
      return FileError(
          EROFS,
          "cannot change {}: the volume's top-level directories are fixed by its list of sources",
          Quote(key));
    }
    Mutator* mutator = named->second.origin->mutator();
    if (mutator == nullptr)
      return FileError(EROFS, "the origin of {} is not writable", named->first);
    return Route{named, mutator, std::move(inner)};
  }

  template <typename Call>
  absl::StatusOr<Entry> Forward(const std::string& key, const Call& call) const {
    ASSIGN_OR_RETURN(const Route route, RouteOf(key));
    ASSIGN_OR_RETURN(Entry entry, call(*route.mutator, route.key));
    return route.ToOuter(std::move(entry));
  }

  absl::StatusOr<Entry> Inspect(const std::string& name, const std::stop_token& stop) override {
    if (directories_.contains(name)) return Entry{{name + "/"}};
    if (!RouteOf(name).ok()) return Stat(name, stop);
    absl::StatusOr<Entry> entry = Forward(
        name, [&](Mutator& inner, const std::string& key) { return inner.Inspect(key, stop); });
    return absl::IsNotFound(entry.status()) && MayBeSingleFile(name) ? Stat(name, stop) : entry;
  }

  absl::StatusOr<Entry> InspectAgain(const std::string& known,
                                     const std::stop_token& stop) override {
    if (!RouteOf(known).ok() || MayBeSingleFile(known)) return Mutator::InspectAgain(known, stop);
    return Forward(known, [&](Mutator& inner, const std::string& key) {
      return inner.InspectAgain(key, stop);
    });
  }

  bool IsInWritableSource(const std::string& key) const override {
    return RouteOf(key, /*allow_root=*/true).ok();
  }

  absl::Status CheckWritable(const std::string& key, const Attempt& attempt) override {
    ASSIGN_OR_RETURN(const Route route, RouteOf(key));
    return route.mutator->CheckWritable(route.key, attempt);
  }

  WriteFeatures FeaturesOf(const std::string& key) const override {
    const absl::StatusOr<Route> route = RouteOf(key);
    return route.ok() ? route->mutator->FeaturesOf(route->key) : WriteFeatures();
  }

  BandwidthLimit BandwidthLimitOf(const std::string& key) const override {
    const absl::StatusOr<Route> route = RouteOf(key);
    return route.ok() ? route->mutator->BandwidthLimitOf(route->key) : nullptr;
  }

  static Upload ToInnerUpload(Upload upload, const std::string& key) {
    upload.key = key;
    if (upload.precondition) upload.precondition = ToInnerVersion(*upload.precondition);
    return upload;
  }

  absl::StatusOr<Entry> Put(const Upload& upload, const Attempt& attempt) override {
    return Forward(upload.key, [&](Mutator& inner, const std::string& key) {
      return inner.Put(ToInnerUpload(upload, key), attempt);
    });
  }

  absl::StatusOr<MultipartUpload> BeginMultipart(const Upload& upload,
                                                 const Attempt& attempt) override {
    ASSIGN_OR_RETURN(const Route route, RouteOf(upload.key));
    return route.mutator->BeginMultipart(ToInnerUpload(upload, route.key), attempt);
  }

  absl::StatusOr<std::string> PutPart(const Upload& upload, std::size_t index, ByteRange range,
                                      const std::stop_token& stop) override {
    ASSIGN_OR_RETURN(const Route route, RouteOf(upload.key));
    return route.mutator->PutPart(ToInnerUpload(upload, route.key), index, range, stop);
  }

  absl::StatusOr<CommitOutcome> FindCommit(const Object& base, const std::string& token,
                                           const Attempt& attempt) override {
    ASSIGN_OR_RETURN(const Route route, RouteOf(base.key));
    const Object inside{route.key, ToInnerVersion(base.version), base.size};
    ASSIGN_OR_RETURN(CommitOutcome outcome, route.mutator->FindCommit(inside, token, attempt));
    outcome.entry = route.ToOuter(std::move(outcome.entry));
    return outcome;
  }

  absl::StatusOr<bool> HasAtomicPreconditions(const std::string& scratch_key,
                                              const Attempt& attempt) override {
    ASSIGN_OR_RETURN(const Route route, RouteOf(scratch_key));
    return route.mutator->HasAtomicPreconditions(route.key, attempt);
  }

  absl::Status AbortUpload(const std::string& key, const Attempt& attempt) override {
    ASSIGN_OR_RETURN(const Route route, RouteOf(key));
    return route.mutator->AbortUpload(route.key, attempt);
  }

  absl::StatusOr<Entry> MakeDirectory(const std::string& directory, const Access& access,
                                      const Attempt& attempt) override {
    return Forward(directory, [&](Mutator& inner, const std::string& key) {
      return inner.MakeDirectory(key, access, attempt);
    });
  }

  absl::StatusOr<Entry> MakeLink(const std::string& link, const std::string& target,
                                 const Attempt& attempt) override {
    return Forward(link, [&](Mutator& inner, const std::string& key) {
      return inner.MakeLink(key, target, attempt);
    });
  }

  absl::Status PreserveDirectory(const std::string& directory, const Attempt& attempt) override {
    ASSIGN_OR_RETURN(const Route route, RouteOf(directory, /*allow_root=*/true));
    return route.mutator->PreserveDirectory(route.key, attempt);
  }

  absl::Status Remove(const std::string& key, const Attempt& attempt) override {
    ASSIGN_OR_RETURN(const Route route, RouteOf(key));
    return route.mutator->Remove(route.key, attempt);
  }

  absl::StatusOr<std::vector<Changed>> Rename(const std::string& from, const std::string& to,
                                              bool may_replace, const Attempt& attempt) override {
    if (Find(from).first != Find(to).first)
      return FileError(EXDEV, "cannot rename from one source of the volume to another");
    ASSIGN_OR_RETURN(const Route source, RouteOf(from));
    ASSIGN_OR_RETURN(const Route target, RouteOf(to));
    ASSIGN_OR_RETURN(std::vector<Changed> moved,
                     source.mutator->Rename(source.key, target.key, may_replace, attempt));
    for (Changed& file : moved) file = ToOuter(source, std::move(file));
    return moved;
  }

  absl::StatusOr<Changed> SetAttributes(const std::string& key, const AttributeChange& attributes,
                                        const Attempt& attempt) override {
    ASSIGN_OR_RETURN(const Route route, RouteOf(key, /*allow_root=*/true));
    AttributeChange inside = attributes;
    inside.known.key = route.key;
    inside.known.version = ToInnerVersion(inside.known.version);
    ASSIGN_OR_RETURN(Changed changed, route.mutator->SetAttributes(route.key, inside, attempt));
    return ToOuter(route, std::move(changed));
  }

  bool MayBeSingleFile(const std::string& key) const {
    const auto [named, inner] = Find(key);
    return named != nullptr && inner == named->second.file_name;
  }

  static std::string ToInnerVersion(const std::string& version) {
    return version.substr(version.starts_with(kSameNamePrefix) ? kSameNamePrefix.size() : 0);
  }

  static Changed ToOuter(const Route& before, Changed changed) {
    if (before.key == before.named->second.file_name)
      changed.old_version.insert(0, kSameNamePrefix);
    return {before.ToOuter(std::move(changed.entry)), std::move(changed.old_version)};
  }

  static absl::Status NoSuchFile(std::string_view key) {
    return Error(Code::kNotFound, "there is no file {}", Quote(key));
  }

  absl::StatusOr<std::pair<Origin*, Object>> ToInnerObject(const Object& object) const {
    auto [named, key] = Find(object.key);
    if (named == nullptr) return NoSuchFile(object.key);
    Object inner{.key = std::move(key), .version = object.version, .size = object.size};
    if (inner.key == named->second.file_name) {
      if (inner.version.starts_with(kSameNamePrefix)) {
        inner.version.erase(0, kSameNamePrefix.size());
      } else {
        inner.key.clear();
      }
    }
    return std::pair(named->second.origin.get(), std::move(inner));
  }

  static void ToOuterObject(const Named& named, Object& object) {
    const auto& [name, directory] = named;
    if (object.key.empty()) {
      object.key = directory.file_name;
    } else if (object.key == directory.file_name) {
      object.version.insert(0, kSameNamePrefix);
    } else if (object.key == "/") {
      object.key.clear();
    }
    object.key.insert(0, name + "/");
  }

  static absl::Status ListOne(const Named& named, const ListOptions& options,
                              const PageSink& sink) {
    return named.second.origin->List(options, [&](std::vector<Entry> page) {
      if (options.directory) {
        std::erase_if(page, [](const Entry& entry) { return entry.object.key == "/"; });
      }
      for (Entry& entry : page) ToOuterObject(named, entry.object);
      return page.empty() ? absl::OkStatus() : sink(std::move(page));
    });
  }

  // Each directory gets the owner and mode of its source's root, which are on the first page of the
  // source's listing.
  absl::Status ListRoot(const ListOptions& options, const PageSink& sink) const {
    std::vector<Entry> roots;
    for (const auto& [name, directory] : directories_) {
      Entry& root = roots.emplace_back();
      bool got_page = false;
      const absl::Status status =
          directory.origin->List(options, [&](const std::vector<Entry>& page) {
            for (const Entry& entry : page) {
              if (entry.object.key == "/") root = entry;
            }
            got_page = true;
            return absl::CancelledError("only the first page is needed");
          });
      if (!got_page) RETURN_IF_ERROR(status);
      root.object.key = name + "/";
    }
    return sink(std::move(roots));
  }

  // Returns the directory that contains `key` (null if none does) and the rest of the key.
  std::pair<const Named*, std::string> Find(std::string_view key) const {
    const std::size_t slash = key.find('/');
    const auto found = directories_.find(std::string(key.substr(0, slash)));
    if (slash == std::string_view::npos || found == directories_.end()) return {};
    return {&*found, std::string(key.substr(slash + 1))};
  }

  const std::map<std::string, Directory> directories_;
};

}  // namespace

std::unique_ptr<Origin> JoinAsDirectories(std::map<std::string, Directory> directories) {
  return std::make_unique<CompositeOrigin>(std::move(directories));
}

}  // namespace warmset::origin
