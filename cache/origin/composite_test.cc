#include "cache/origin/composite.h"

#include <catch2/catch.hpp>

#include "cache/origin/testing/calls.h"
#include "cache/origin/testing/memory_origin.h"
#include "test/support.h"

namespace warmset::origin {
namespace {

using test::Ok;
using Strings = std::vector<std::string>;

struct Joined {
  Joined() {
    tree->Put("cats/1", "cat");
    tree->Put("data", "namesake");
    file->Put("", "alone");
  }

  std::unique_ptr<Origin> Join() const {
    return JoinAsDirectories({{"tree", {tree, "data"}}, {"file", {file, "labels.csv"}}});
  }

  std::shared_ptr<MemoryOrigin> tree = std::make_shared<MemoryOrigin>();
  std::shared_ptr<MemoryOrigin> file = std::make_shared<MemoryOrigin>();
};

TEST_CASE_METHOD(Joined, "Joined origins are directories, and need no listing to be read") {
  std::map<std::string, std::string> files;
  for (const Entry& entry : Ok(ListAll(*Join()))) {
    const Object& object = entry.object;
    files[object.key] = Ok(ReadString(*Join(), object, 0, object.size));
    CHECK(Ok(Join()->Stat(object.key, {})).object.version == object.version);
  }
  CHECK(files == decltype(files){{"file/labels.csv", "alone"},
                                 {"tree/cats/1", "cat"},
                                 {"tree/data", "namesake"}});
  CHECK(Ok(ListKeys(*Join(), {.directory = ""})) == Strings{"file/", "tree/"});
  CHECK(Ok(ListKeys(*Join(), {.directory = "file/"})) == Strings{"file/labels.csv"});
  CHECK(Ok(ListKeys(*Join(), {.directory = "tree/"})) == Strings{"tree/cats/", "tree/data"});
  CHECK(Ok(ListKeys(*Join(), {.directory = "none/"})).empty());
  for (const char* key : {"tree", "tree/", "none/x", "file/x"}) {
    CHECK(absl::IsNotFound(Join()->Stat(key, {}).status()));
  }
}

TEST_CASE_METHOD(Joined, "Joined origins keep their objects' locations and versions") {
  CHECK(Join()->Locate("tree/cats/1") == tree->Locate("cats/1"));
  CHECK(Join()->Locate("file/labels.csv") == file->Locate(""));
  const Object replaced = file->Put("", "other");
  CHECK(Ok(Join()->Stat("file/labels.csv", {})).object.version == replaced.version);
}

TEST_CASE_METHOD(Joined, "Joined origins fail a listing if listing one of them fails") {
  tree->SetListHook([](auto&&...) { return absl::PermissionDeniedError("no"); });
  CHECK(absl::IsPermissionDenied(ListAll(*Join()).status()));
  CHECK(absl::IsPermissionDenied(ListAll(*Join(), {.directory = ""}).status()));
}

}  // namespace
}  // namespace warmset::origin
