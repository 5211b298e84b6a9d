#include "cache/origin/hdfs/testing/test_hdfs.h"

#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "base/files.h"
#include "base/net/url.h"
#include "base/process.h"
#include "base/text.h"
#include "cache/origin/hdfs/scheme.h"

namespace warmset::origin {

using test::Ok;

TestHdfs& TestHdfs::Simple() {
  static TestHdfs hdfs(/*kerberos=*/false);
  return hdfs;
}

TestHdfs& TestHdfs::Secured() {
  static TestHdfs hdfs(/*kerberos=*/true);
  return hdfs;
}

TestHdfs::TestHdfs(bool kerberos) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    Ok(ErrnoError("make a pair of sockets"));
  }
  pipe_ = Fd(ends[0]);
  process_ =
      Ok(Spawn("sh",
               {"sh", "-c", fmt::format(R"(exec "$@" <&{0} >&{0} {0}>&-)", kInheritedFd), "sh",
                WARMSET_RUN_HDFS, directory_.path(), "127.0.0.1", kerberos ? "kerberos" : "simple"},
               Fd(ends[1])));
  const std::string namenodes = Reply();
  for (const std::string_view url : SplitList(namenodes, " ")) {
    config_.Mutable<HdfsSettings>().namenodes.emplace_back(url);
  }
  if (kerberos) {
    setenv("KRB5_CONFIG", (directory_ / "krb5.conf").c_str(), 1);
  } else {
    config_.user = "training";
  }
}

TestHdfs::~TestHdfs() {
  pipe_ = Fd();
  Reap(process_).IgnoreError();
}

SourceUrl TestHdfs::NewSource() { return {"hdfs", "test", fmt::format("sources/{}", ++sources_)}; }

void TestHdfs::Put(const std::string& path, const std::string& bytes) {
  std::ofstream(directory_ / "staged") << bytes;
  Command({"put", directory_ / "staged", path});
}

Credentials TestHdfs::AddPrincipal(const std::string& name, absl::Duration ticket_life) {
  const std::string keytab =
      Command({"principal", name, std::to_string(absl::ToInt64Seconds(ticket_life))});
  return {.principal = name + "@WARMSET.TEST", .keytab = Ok(ReadFile(keytab))};
}

std::string TestHdfs::Command(std::initializer_list<std::string_view> words) {
  std::string line;
  for (const std::string_view word : words) line.append(UrlEncode(word)).append(" ");
  line.back() = '\n';
  if (send(pipe_.get(), line.data(), line.size(), MSG_NOSIGNAL) < 0) Ok(ErrnoError("reach HDFS"));
  return Reply();
}

std::string TestHdfs::Reply() {
  std::string line;
  for (char c = 0; read(pipe_.get(), &c, 1) == 1 && c != '\n';) line += c;
  if (line.starts_with("ok ")) return line.substr(3);
  throw std::runtime_error(
      fmt::format("HDFS failed: {}\n{}", line, ReadFile(directory_ / "hdfs.log").value_or("")));
}

}  // namespace warmset::origin
