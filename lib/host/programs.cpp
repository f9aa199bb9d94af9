#include "host/programs.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace accel::host {
namespace {

std::string parent(const std::string& path) { return path.substr(0, path.rfind('/')); }

std::optional<std::string> first(const Host& host, const text::Strings& paths, FileKind kind) {
  const auto found = std::ranges::find(paths, kind, host.file_kind);
  return found == paths.end() ? std::nullopt : std::optional(*found);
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

  text::Strings paths;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto prefix = lookup(host.environment, variable)) {
      paths.push_back(*prefix + "/bin/python");
    }
  }
  const std::string prefix = parent(parent(host.accel));
  if (host.file_kind(prefix + "/pyvenv.cfg") != FileKind::missing) {
    paths.push_back(prefix + "/bin/python");
  }
  for (const char* name : {"python3", "python"}) {
    std::ranges::move(path_candidates(name, host.environment), std::back_inserter(paths));
  }
  return first(host, paths, FileKind::executable);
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
