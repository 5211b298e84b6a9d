#pragma once

namespace warmset::cli {

// The name under which mount(8) runs this program, for the type `warmset`.
inline constexpr char kMountHelper[] = "mount.warmset";

// Returns a mount(8) exit code once the mount has succeeded or failed.
int MountHelperMain(int argc, char** argv);

}  // namespace warmset::cli
