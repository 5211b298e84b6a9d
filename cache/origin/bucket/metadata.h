#pragma once

// What is stored with an object besides its bytes.

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/net/http.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

struct Metadata {
  // Without the service's prefix, such as "x-amz-meta-". The owner, the mode and the times have the
  // names that s3fs uses.
  Headers user;
  // The IsContentHeader headers, and settings that only the service's own Bucket knows.
  Headers properties;
};

// In `user`: the version that a copy's bytes came from.
inline constexpr char kCopyOf[] = "warmset-copy-of";

// `file_type` is S_IFREG, S_IFDIR or S_IFLNK.
void SetAccessIn(Metadata& metadata, const Access& access, mode_t file_type);
// Sets the ctime to now, and the mtime if one is given.
void SetTimesIn(Metadata& metadata, std::optional<absl::Time> modified);

std::optional<Access> AccessIn(const Metadata& metadata);
bool IsMarkedAsFile(const Metadata& metadata);  // Whether it has the mode of a regular file.
bool IsSymbolicLink(const Metadata& metadata);  // If so, the object's bytes are the target.

// Sets the entry's owner, mode and times, where the metadata has them.
void ReadMetadata(const Metadata& metadata, Entry& entry);

// Removes the metadata that describes an object's bytes, such as other tools' checksums.
void EraseContentMetadata(Metadata& metadata);

// Content-Type and the other standard headers that every service stores.
bool IsContentHeader(std::string_view name);

// The headers whose names start with `prefix`, with the prefix removed.
Headers HeadersUnder(const Headers& headers, std::string_view prefix);

// By the key's extension.
std::string ContentTypeOf(std::string_view key);

// Sets the property `header` from the reply to a request for the object's tags, in the form that S3
// and Azure take. If the tags may not be read, it only logs that.
absl::Status KeepTags(const std::string& name, const absl::StatusOr<HttpResponse>& reply,
                      const std::string& header, Metadata& metadata);

}  // namespace warmset::origin
