#include "cli/completion.h"

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <algorithm>

namespace warmset::cli {
namespace {

constexpr char kBashScript[] = R"(_{name}() {{
  local word=$2 previous=$3 words='' flags='' paths=''
  if ((COMP_CWORD == 1)); then
    words='{commands}' flags='{flags}'
  else
    case "${{COMP_WORDS[1]}} $previous" in
{cases}    esac
  fi
  if [[ $word == -* || -z $words$paths ]]; then words=$flags paths=''; fi
  if [[ -n $paths ]]; then compopt -o "$paths"; fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -F _{name} {name}
)";

constexpr char kZshScript[] = R"(#compdef {name}
local curcontext=$curcontext state state_descr line
local -A opt_args
local -a commands=({commands}
)
_arguments -C{flags} '1:command:->command' '*::argument:->argument' && return
[[ $state == command ]] && _describe command commands && return
[[ $state == argument ]] && case $line[1] in
{cases}esac
)";

std::vector<const CLI::App*> VisibleCommands(const CLI::App& app) {
  return app.get_subcommands([](const CLI::App* command) { return !command->get_group().empty(); });
}

bool TakesValue(const CLI::Option& option) { return option.get_items_expected_max() > 0; }

// Returns the choices, separated by spaces. CLI11 exposes them only in the type name, as in
// "TEXT:{auto,own}".
std::string ChoicesOf(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const std::size_t open = type.find('{');
  if (open == std::string::npos) return "";
  std::string choices = type.substr(open + 1, type.find('}') - open - 1);
  std::ranges::replace(choices, ',', ' ');
  return choices;
}

std::string BashFlags(const CLI::App& command) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : command.get_options()) {
    if (option->nonpositional()) flags.push_back(option->get_name());
  }
  return fmt::format("{}", fmt::join(flags, " "));
}

std::string BashValue(const CLI::Option& option) {
  if (option.get_type_name() == "DIR") return " paths=dirnames";
  if (option.get_type_name() == "FILE") return " paths=default";
  const std::string choices = ChoicesOf(option);
  return choices.empty() ? "" : fmt::format(" words='{}'", choices);
}

// One case for the word after each flag that takes a value, and one for any other position.
std::string BashCases(const CLI::App& command) {
  std::string cases;
  std::string operands;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_positional()) {
      operands += BashValue(*option);
    } else if (TakesValue(*option)) {
      cases += fmt::format("      '{} {}'){} ;;\n", command.get_name(), option->get_name(),
                           BashValue(*option));
    }
  }
  return cases + fmt::format("      '{} '*) flags='{}'{} ;;\n", command.get_name(),
                             BashFlags(command), operands);
}

// For use between single quotes, in a specification where brackets and colons have meanings.
std::string ZshText(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '[' || c == ']' || c == ':' || c == '\\') escaped += '\\';
    escaped += c == '\'' ? R"('\'')" : std::string(1, c);
  }
  return escaped;
}

std::string ZshValue(const CLI::Option& option) {
  if (option.get_type_name() == "DIR") return "_files -/";
  if (option.get_type_name() == "FILE") return "_files";
  return fmt::format("({})", ChoicesOf(option));
}

std::string ZshArguments(const CLI::App& command) {
  std::string arguments;
  for (const CLI::Option* option : command.get_options()) {
    const std::string help = ZshText(option->get_description());
    std::string argument = option->get_items_expected_max() > 1 ? "*" : "";
    if (option->get_positional()) {
      argument += fmt::format(":{}:{}", help, ZshValue(*option));
    } else if (TakesValue(*option)) {
      argument += fmt::format("{}=[{}]:value:{}", option->get_name(), help, ZshValue(*option));
    } else {
      argument += fmt::format("{}[{}]", option->get_name(), help);
    }
    arguments += fmt::format(" \\\n    '{}'", argument);
  }
  return arguments;
}

}  // namespace

std::string BashCompletion(const CLI::App& app) {
  std::vector<std::string> commands;
  std::string cases;
  for (const CLI::App* command : VisibleCommands(app)) {
    commands.push_back(command->get_name());
    cases += BashCases(*command);
  }
  return fmt::format(kBashScript, fmt::arg("name", app.get_name()), fmt::arg("cases", cases),
                     fmt::arg("commands", fmt::join(commands, " ")),
                     fmt::arg("flags", BashFlags(app)));
}

std::string ZshCompletion(const CLI::App& app) {
  std::string commands;
  std::string cases;
  for (const CLI::App* command : VisibleCommands(app)) {
    commands +=
        fmt::format("\n  '{}:{}'", command->get_name(), ZshText(command->get_description()));
    cases += fmt::format("  {}) _arguments{} ;;\n", command->get_name(), ZshArguments(*command));
  }
  return fmt::format(kZshScript, fmt::arg("name", app.get_name()), fmt::arg("cases", cases),
                     fmt::arg("commands", commands), fmt::arg("flags", ZshArguments(app)));
}

}  // namespace warmset::cli
