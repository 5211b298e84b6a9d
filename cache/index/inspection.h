#pragma once

// Applies the result of Mutator::Inspect to the index. Unlike an entry of a listing, it has all of
// a name's attributes. An empty `entry` means that the name does not exist.

#include <optional>
#include <string>

#include "cache/index/editor.h"

namespace warmset::index {

// The node with the entry's owner, mode and times. A directory keeps the times of a later change
// that this node made, because a bucket does not record those.
Node WithAttributesOf(Node node, const origin::Entry& entry);

// Whether ApplyInspection has nothing to change.
bool MatchesInspection(const std::optional<Node>& node, const std::optional<origin::Entry>& entry);

// Never removes a directory, which may have any number of nodes below it.
absl::Status ApplyInspection(Editor& editor, Inode directory, const std::string& name,
                             const std::optional<origin::Entry>& entry);

}  // namespace warmset::index
