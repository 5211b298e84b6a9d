#pragma once

#include <string>

namespace warmset::test {

// Makes a private CA, and with it a certificate for 127.0.0.1, localhost and hosted.localhost.
// Leaves public.crt and private.key in `directory`, and returns the CA's certificate as PEM.
std::string MakeTlsFiles(const std::string& directory);

}  // namespace warmset::test
