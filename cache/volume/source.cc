#include "cache/volume/source.h"

#include <string>
#include <utility>

namespace warmset::volume {

fetch::SourceObject SourceObjectOf(const origin::Origin& origin, index::File file) {
  fetch::SourceObject source{
      .object = {.key = file.node.is_source ? std::string() : std::move(file.path),
                 .version = std::move(file.node.version),
                 .size = file.node.size}};
  source.id = fetch::Identify(origin.Locate(source.object.key), source.object);
  return source;
}

}  // namespace warmset::volume
