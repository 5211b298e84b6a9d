// The conformance suite on the fake that other tests use.

#include "cache/origin/origin.h"

#include <catch2/catch.hpp>

#include "cache/origin/testing/conformance.h"
#include "cache/origin/testing/memory_origin.h"

namespace warmset::origin {
namespace {

struct MemoryBackend : Backend {
  Origin& origin() override { return memory; }
  void Put(const std::string& key, const std::string& bytes) override { memory.Put(key, bytes); }
  void Remove(const std::string& key) override { memory.Remove(key); }

  MemoryOrigin memory;
};

TEST_CASE_METHOD(MemoryBackend, "The origin in memory conforms") { CheckConformance(*this); }

}  // namespace
}  // namespace warmset::origin
