#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <string>
#include <string_view>

#include "base/config/config.h"
#include "base/config/credentials.h"
#include "base/fd.h"
#include "test/support.h"

namespace warmset::origin {

// A real HDFS on loopback, with two NameNodes; see tools/hdfs/. Failures throw.
class TestHdfs {
 public:
  // Each is started at the first call, and stopped at exit. The secured one has a KDC, and points
  // this process's KRB5_CONFIG at it.
  static TestHdfs& Simple();
  static TestHdfs& Secured();

  ~TestHdfs();
  TestHdfs(const TestHdfs&) = delete;
  TestHdfs& operator=(const TestHdfs&) = delete;

  const OriginConfig& config() const { return config_; }

  // Returns a source that does not exist yet.
  SourceUrl NewSource();

  void Put(const std::string& path, const std::string& bytes);
  Credentials AddPrincipal(const std::string& name, absl::Duration ticket_life = absl::Hours(1));

  // Runs one of the commands in TestHdfs.java.
  std::string Command(std::initializer_list<std::string_view> words);

 private:
  explicit TestHdfs(bool kerberos);
  std::string Reply();

  const test::TempDir directory_;
  OriginConfig config_;
  Fd pipe_;
  pid_t process_ = 0;
  int sources_ = 0;
};

}  // namespace warmset::origin
