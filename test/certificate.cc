#include "test/certificate.h"

#include <cstdlib>

#include "base/files.h"
#include "test/support.h"

namespace warmset::test {

std::string MakeTlsFiles(const std::string& directory) {
  const std::string command = fmt::format(
      "cd '{0}' && {1} -subj /CN=test-ca -keyout ca.key -out ca.crt 2>openssl.log && "
      "{1} -subj /CN=server -CA ca.crt -CAkey ca.key -keyout private.key -out public.crt "
      "-addext basicConstraints=CA:FALSE "
      "-addext subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:hosted.localhost 2>openssl.log",
      directory, "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1");
  if (std::system(command.c_str()) != 0) {  // NOLINT(bugprone-command-processor)
    throw std::runtime_error("openssl failed: " + Ok(ReadFile(directory + "/openssl.log")));
  }
  return Ok(ReadFile(directory + "/ca.crt"));
}

}  // namespace warmset::test
