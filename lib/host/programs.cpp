#include "host/programs.hpp"

#include <algorithm>

#include "base/os/error.hpp"
#include "base/text.hpp"
#include "host/inventory.hpp"

namespace accel::host {
namespace {

std::string parent(const std::string& path) { return path.substr(0, path.rfind('/')); }

std::optional<std::string> first(const Host& host, const text::Strings& paths, FileKind kind) {
  const auto found = std::ranges::find(paths, kind, host.file_kind);
  return found == paths.end() ? std::nullopt : std::optional(*found);
}

/// Returns the Python of the venv or conda environment that accel is installed in.
std::optional<std::string> own_python(const Host& host) {
  const std::string prefix = parent(parent(host.accel));
  const bool is_environment = host.file_kind(prefix + "/pyvenv.cfg") != FileKind::missing ||
                              host.file_kind(prefix + "/conda-meta") != FileKind::missing;
  if (!is_environment) return std::nullopt;
  return first(host, {prefix + "/bin/python"}, FileKind::executable);
}

/// Returns the Python of the active venv or conda environment, or else the one on PATH.
std::optional<std::string> active_python(const Host& host) {
  text::Strings paths;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto prefix = lookup(host.environment, variable)) {
      paths.push_back(*prefix + "/bin/python");
    }
  }
  for (const char* name : {"python3", "python"}) {
    std::ranges::move(path_candidates(name, host.environment), std::back_inserter(paths));
  }
  return first(host, paths, FileKind::executable);
}

/// True if torch is installed for `python`. Only Python knows all the ways to install a package, so
/// this asks Python, without importing torch. PYTHONPATH and the working directory do not count.
bool has_torch(const Host& host, const std::string& python) try {
  constexpr const char* kFindTorch =
      "import importlib.util as u; print('<accel>%s<accel>' % bool(u.find_spec('torch')))";
  return marked_answer({python, "-I", "-c", kFindTorch}, host.environment) == "True";
} catch (const Error&) {
  return false;
}

}  // namespace

std::optional<std::string> find_program(const Host& host, const std::string& name) {
  if (text::contains(name, "/")) {
    return host.file_kind(name) == FileKind::missing ? std::nullopt : std::optional(name);
  }
  text::Strings paths = path_candidates(name, host.environment);
  paths.insert(paths.begin(), "./" + name);
  paths.push_back(parent(host.accel) + "/" + name);
  const auto executable = first(host, paths, FileKind::executable);
  return executable ? executable : first(host, paths, FileKind::plain);
}

std::optional<std::string> find_python(const Host& host, const std::string& asked) {
  const std::string named =
      asked.empty() ? lookup(host.environment, "PYTHON_EXEC").value_or("") : asked;
  if (!named.empty()) return find_program(host, named);

  const auto own = own_python(host);
  const auto other = active_python(host);
  if (!own || !other) return own ? own : other;
  // Asking for torch starts a Python, so leave that out if both are in one environment.
  return parent(*own) == parent(*other) || has_torch(host, *own) ? own : other;
}

std::optional<std::string> find_helper(const Host& host, const std::string& name) {
  return first(host, {parent(host.accel) + "/" + name}, FileKind::executable);
}

std::string observer_folder(const Host& host) {
  return parent(parent(host.accel)) + "/share/accel/python/observer";
}

std::string fork_server_folder(const Host& host) {
  return parent(parent(host.accel)) + "/share/accel/python/fork_server";
}

std::string python_file(const Host& host, const std::string& name) {
  return parent(parent(host.accel)) + "/share/accel/python/accel_launch/" + name;
}

}  // namespace accel::host
