#pragma once

// Smart pointers for OpenSSL's objects, and conversion of its errors to statuses.

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <memory>
#include <string>
#include <string_view>

#include "base/status.h"

namespace warmset::openssl {

struct Free {
  void operator()(BIO* bio) const { BIO_free(bio); }
  void operator()(BIGNUM* number) const { BN_free(number); }
  void operator()(EVP_MD_CTX* context) const { EVP_MD_CTX_free(context); }
  void operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
  void operator()(GENERAL_NAMES* names) const { GENERAL_NAMES_free(names); }
  void operator()(X509* certificate) const { X509_free(certificate); }
  void operator()(X509_EXTENSION* extension) const { X509_EXTENSION_free(extension); }
};

template <typename T>
using Owned = std::unique_ptr<T, Free>;

// Returns "cannot <action>: <OpenSSL's last error>", and clears this thread's error queue.
inline absl::Status Failure(Code code, std::string_view action) {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return Error(code, "cannot {}: {}", action, reason == nullptr ? "no reason given" : reason);
}

template <typename T>
absl::StatusOr<Owned<T>> FromPem(T* (*read)(BIO*, T**, pem_password_cb*, void*),
                                 const std::string& pem, std::string_view what) {
  const Owned<BIO> bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  // Without this, OpenSSL would ask the terminal for the password of an encrypted key.
  pem_password_cb* const no_password = [](char*, int, int, void*) { return -1; };
  Owned<T> object(read(bio.get(), nullptr, no_password, nullptr));
  if (!object) return Failure(Code::kInvalidArgument, fmt::format("read {}", what));
  return object;
}

// The first DNS name that the certificate is for; empty if there is none.
inline std::string NameIn(const X509& certificate) {
  const Owned<GENERAL_NAMES> names(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr)));
  const GENERAL_NAME* name = names ? sk_GENERAL_NAME_value(names.get(), 0) : nullptr;
  if (name == nullptr || name->type != GEN_DNS) return "";
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(name->d.dNSName)),
          static_cast<std::size_t>(ASN1_STRING_length(name->d.dNSName))};
}

}  // namespace warmset::openssl
