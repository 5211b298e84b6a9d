#pragma once

namespace warmset::cli {

// The name under which mount(8) runs this program, for the type `warmset`.
inline constexpr char kMountHelper[] = "mount.warmset";

// Returns once the volume is mounted, or has failed to be, with an exit code of mount(8).
int MountHelperMain(int argc, char** argv);

}  // namespace warmset::cli
