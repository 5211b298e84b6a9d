#pragma once

// Completion scripts, made from the definitions of the flags so that they cannot drift. A value
// is completed by its choices, or by its type's name if that is FILE or DIR.

#include <string>

namespace CLI {
class App;
}

namespace warmset::cli {

std::string BashCompletion(const CLI::App& app);
std::string ZshCompletion(const CLI::App& app);

}  // namespace warmset::cli
