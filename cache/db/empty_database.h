#pragma once

#include <string>

namespace warmset {

// The data file of an LMDB database that has no rows, and pages of 4 KiB.
//
// LMDB opens a file of any page size, but has no setting for a new one. On a machine with 64 KiB
// pages it would choose 32 KiB, and every change would then rewrite eight times the bytes.
std::string EmptyDatabaseFile();

}  // namespace warmset
