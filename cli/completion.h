#pragma once

// Completion scripts, generated from the flag definitions so that the two always agree. A value is
// completed from its choices, or as a path if its type name is FILE or DIR.

#include <string>

namespace CLI {
class App;
}

namespace warmset::cli {

std::string BashCompletion(const CLI::App& app);
std::string ZshCompletion(const CLI::App& app);

}  // namespace warmset::cli
