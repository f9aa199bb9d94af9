#include "rendezvous/program.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include <fmt/format.h>

#include "base/os/fd.hpp"
#include "protocol/texts.hpp"

namespace accel::rendezvous {
namespace {

namespace fs = std::filesystem;

/// The name of the script that notebook_launcher generates. It is written anew for each call and on
/// each machine, so launchers do not compare its code to tell whether they run the same job.
constexpr std::string_view kNotebookScript = "accel_rank.py";

/// Returns "python" for `/opt/venv/bin/python3.12`.
std::string unversioned_name(const std::string& word) {
  const std::string name = fs::path(word).filename();
  return name.substr(0, name.find_last_not_of("0123456789.") + 1);
}

bool is_python(const std::string& word) { return unversioned_name(word) == "python"; }

bool is_interpreter(const std::string& word) {
  constexpr std::array<std::string_view, 6> kOthers{"sh", "bash", "dash", "zsh", "env", "uv"};
  return is_python(word) || std::ranges::count(kOthers, unversioned_name(word)) > 0;
}

/// True if the word after `word` is source code, as in `python -c` and `bash -lc`.
bool precedes_code(const std::string& word) {
  return word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
}

/// Returns the index of the word that names the program, which is "train.py" in
/// `nsys profile python -u train.py --epochs 3`.
std::size_t find_program(const text::Strings& words, const fs::path& folder) {
  if (words.front().ends_with(".py")) return 0;
  const std::size_t interpreter =
      is_interpreter(words.front()) ? 0 : std::ranges::find_if(words, is_python) - words.begin();
  for (std::size_t at = interpreter + 1; at < words.size(); ++at) {
    const std::string& word = words[at];
    const std::string& before = words[at - 1];
    if (before == "-m" || precedes_code(before)) return at;
    std::error_code ignored;
    if (word.starts_with('-') || is_interpreter(word)) continue;
    if (fs::is_regular_file(folder / word, ignored)) return at;
    // The word is a program on PATH, unless it is an option's value, a variable or uv's `run`.
    if (!before.starts_with('-') && !text::contains(word, "=") && word != "run") return at;
  }
  return 0;
}

/// Returns the script's code without its #! line. Returns nothing for a compiled program, because
/// each machine may have its own build.
std::optional<std::string> read_script(const fs::path& path) {
  std::error_code ignored;
  auto code = fs::is_regular_file(path, ignored) ? read_file(path) : std::nullopt;
  if (!code || code->starts_with("\177ELF")) return std::nullopt;
  if (code->starts_with("#!")) code->erase(0, code->find('\n'));
  return code;
}

/// Returns the path that `python -m` tries first for a module, in `folder`. The file may not exist.
fs::path module_file(const std::string& module, const fs::path& folder) {
  const fs::path stem = folder / text::replace_all(module, ".", "/");
  std::error_code ignored;
  return fs::is_directory(stem, ignored) ? stem / "__main__.py" : fs::path(stem.string() + ".py");
}

}  // namespace

ProgramIdentity identify_program(const config::Options& options,
                                 const std::string& working_folder) {
  const text::Strings& words = options.program.command;
  ProgramIdentity program{.role = options.ranks.role, .name = "accel test"};
  if (words.empty()) return program;

  const std::size_t at = find_program(words, working_folder);
  const std::string before = at > 0 ? words[at - 1] : "";
  const bool is_module =
      before == "-m" || options.program.kind == config::ProgramOptions::Kind::module;
  const fs::path path = is_module ? module_file(words[at], working_folder)
                                  : (fs::path(working_folder) / words[at]).lexically_normal();
  program.name = fs::path(words[at]).filename();
  program.arguments = digest({words.begin() + static_cast<std::ptrdiff_t>(at) + 1, words.end()});
  program.context =
      digest({working_folder, protocol::protect_bytes(options.variables.users).dump()});
  if (precedes_code(before)) {
    program.name = "inline code";
    program.code = digest({words[at]});
  } else if (program.name == kNotebookScript) {
    program.arguments = digest({path});
  } else if (const auto code = read_script(path)) {
    program.path = path;
    program.code = digest({*code});
  }
  return program;
}

bool code_differs(const ProgramIdentity& first, const ProgramIdentity& second) {
  if (first.code.empty() || second.code.empty() || first.code == second.code) return false;
  return first.path.empty() || first.path != second.path;
}

bool is_same_command(const ProgramIdentity& first, const ProgramIdentity& second) {
  return first.name == second.name && first.arguments == second.arguments &&
         first.context == second.context;
}

std::string digest(const text::Strings& texts) {
  return fmt::format("{:016x}",
                     std::hash<std::string>{}(text::join(texts, std::string_view("\0", 1))));
}

}  // namespace accel::rendezvous
