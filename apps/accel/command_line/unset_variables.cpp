#include "command_line/unset_variables.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "base/os/process.hpp"
#include "config/value.hpp"

namespace accel {
namespace {

/// True if the word in the program's place is a boolean, such as true or yes, that was perhaps
/// meant as a flag's value: it directly follows an on/off flag, or a Python script follows it.
bool may_be_stray_value(const Arguments& line) {
  const bool after_switch = !line.uses.empty() && line.uses.back().flag && !line.uses.back().value;
  return !line.has_separator && !line.operands.empty() && config::parse_boolean(line.operands[0]) &&
         (after_switch || (line.operands.size() > 1 && line.operands[1].ends_with(".py")));
}

/// Throws if the flag's value is blank, or if the flag seems to have taken the program as its
/// value, as in `--log_dir $UNSET train.py`. The rest of the command line must suggest that too,
/// because `--log_dir logs/train.py` can be meant as written.
void refuse_swallowed_program(const Arguments& line, const FlagUse& use) {
  const config::Key key = use.flag->setting;
  const std::string& value = *use.value;
  if (!value.empty() && text::trim(value, " \t\r").empty() && key != "log_line_prefix_template")
    throw Error(
        fmt::format("{} is '{}'{}", use.typed, text::escaped(value), text::lookalike_in(value)));

  std::error_code ignored;
  const bool is_script = value.ends_with(".py") && !std::filesystem::is_directory(value, ignored);
  const bool takes_programs = key == "python" || key == "health_check" || key == "on_failure";
  const bool is_program = takes_programs
                              ? is_script && !is_executable(value) && !text::contains(value, " ")
                              : is_script || is_executable(value);
  const bool runs_python = (!line.operands.empty() && line.operands[0].ends_with(".py")) ||
                           std::ranges::count(line.uses, "m", &FlagUse::name) > 0 ||
                           std::ranges::count(line.uses, "module", &FlagUse::name) > 0;
  const bool line_is_suspect =
      line.operands.empty() || !line.uses.back().flag || may_be_stray_value(line) ||
      !config::parse_value(*key, {value}) ||
      (is_script && !runs_python && std::filesystem::exists(value, ignored));
  if (!is_program || !line_is_suspect) return;
  throw Error(
      fmt::format("{0} is '{1}', which looks like the program; is a shell variable unset? If "
                  "this is its value, write {0}={1}",
                  use.typed, text::escaped(value)));
}

}  // namespace

void check_program(const Arguments& line) {
  for (const FlagUse& use : line.uses) {
    if (!use.flag) return;
    if (use.value_is_next_word && use.flag->takes_value()) refuse_swallowed_program(line, use);
  }
  if (!may_be_stray_value(line)) return;
  const std::string& word = line.operands[0];
  if (line.operands.size() > 1 && line.operands[1].ends_with(".py")) {
    throw Error(
        fmt::format("'{0}' comes before {1}, but is not the value of any flag; remove it, or write "
                    "'-- {0}' to run the program {0}",
                    word, text::escaped(line.operands[1])));
  }
  const FlagUse& last = line.uses.back();
  if (last.flag->setting->in_file() && last.name != "cpu")
    log::warn("accel takes '{}' as the program to run, not as the value of {}", word, last.typed);
}

}  // namespace accel
