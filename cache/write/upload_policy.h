#pragma once

// When a staged file is uploaded, on what condition, and what follows if the condition fails.
// docs/writing.md gives these rules to users. Nothing here does I/O.

#include <optional>

#include "cache/write/staged_file.h"

namespace warmset::writing {

// Who waits for an upload.
enum class Waiting {
  kNobody,  // It is a retry, or the upload of a file that stays open.
  kSync,    // Somebody who did not write the file, such as `warmset sync`.
  kWriter,  // Its writer, in close or fsync.
};

// When the file is due for an upload that nobody waits for. For an open file the interval grows
// with its size, so that a file that is written quickly is never uploaded half finished, and a long
// log uses a bounded share of the bandwidth.
absl::Time UploadDue(const StagedFile::State& state, absl::Duration interval);

// Whether to try an upload under the file's own name, despite any obstacle.
bool MayUpload(const StagedFileRecord& record, Waiting waiting);

// An upload with the file's key and attributes, and no bytes yet.
origin::Upload UploadFor(const StagedFile::State& state);

origin::Precondition PreconditionFor(const StagedFileRecord& record, Waiting waiting);

// Whether the unsent changes can be appended to `current`, which the origin has in place of the
// file's base.
bool CanRebase(const StagedFile::State& state, Waiting waiting,
               const std::optional<origin::Entry>& current);

// The obstacle if they cannot.
Obstacle ObstacleAfterConflict(const StagedFileRecord& record, Waiting waiting, bool name_exists);

// What a waiter is told. OK for Obstacle::kNone.
absl::Status ObstacleError(const StagedFileRecord& record);

}  // namespace warmset::writing
