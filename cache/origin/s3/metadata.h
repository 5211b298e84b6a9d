#pragma once

// An object's metadata, as headers. The owner, the mode and the times have the names that s3fs
// uses.

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/net/http.h"
#include "cache/origin/origin.h"
#include "cache/origin/s3/scheme.h"

namespace warmset::origin {

using Headers = std::map<std::string, std::string>;

// `file_type` is S_IFREG, S_IFDIR or S_IFLNK.
void SetAccessIn(Headers& headers, const Access& access, mode_t file_type);
// Sets the ctime to now, and the mtime if one is given.
void SetTimesIn(Headers& headers, std::optional<absl::Time> modified);

std::optional<Access> AccessIn(const Headers& headers);
bool IsSymbolicLink(const Headers& headers);  // If so, the object's bytes are the target.

// Sets the entry's owner, mode and times, where the headers have them.
void ReadMetadata(const Headers& headers, Entry& entry);

// The headers of a HEAD reply that a new version of the object must send again. Tags are not among
// them.
Headers HeadersToKeep(const HttpResponse& head);
// The part of those that even a copy loses: the encryption and the storage class.
Headers StorageHeadersOf(const HttpResponse& head);
// Removes the metadata that describes an object's bytes, such as other tools' checksums.
void EraseContentMetadata(Headers& headers);

// Applies the origin's encryption, unless the object has a KMS key of its own.
void SetEncryptionIn(Headers& headers, const S3Settings& settings);

// By the key's extension.
std::string ContentTypeOf(std::string_view key);

}  // namespace warmset::origin
