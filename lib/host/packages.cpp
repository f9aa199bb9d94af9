#include "host/packages.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "base/os/fd.hpp"
#include "base/text.hpp"
#include "host/answer.hpp"

namespace accel::host {
namespace {

namespace fs = std::filesystem;

// The mark sets the answer apart from whatever a wrapper script or a site hook prints.
constexpr std::string_view kMark = "<accel>";
constexpr const char* kQuestion =
    "import sys; print('\\n'.join(['<accel>' + sys.version.split()[0]] + sys.path + ['<accel>']))";

/// The rest of the first line that starts with `start`.
std::string line_after(const fs::path& file, std::string_view start) {
  constexpr std::size_t kHead = 4096;
  for (const std::string& line : text::split(read_file(file, kHead).value_or(""), "\r\n")) {
    if (line.starts_with(start)) return line.substr(start.size());
  }
  return {};
}

std::string toolkit_of_torch(const fs::path& folder) {
  for (const auto& [name, label] : {std::pair{"cuda", "CUDA"}, {"hip", "ROCm"}}) {
    const text::Strings pieces = text::split(line_after(folder / "torch/version.py", name), "'\"");
    if (pieces.size() > 1) return fmt::format("{} {}", label, pieces[1]);
  }
  return {};
}

void add_packages(const fs::path& folder, PythonInstall& install) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    const bool is_wheel = path.extension() == ".dist-info";
    if (!is_wheel && path.extension() != ".egg-info") continue;
    const std::string stem = path.stem();
    const std::string name = text::lower(stem.substr(0, stem.find('-')));
    if (install.packages.contains(name)) continue;  // The first on the path is the one imported.
    const std::string version = line_after(path / (is_wheel ? "METADATA" : "PKG-INFO"), "Version:");
    if (version.empty()) continue;
    install.packages[name] = text::trim(version);
    if (name == "torch") install.torch_toolkit = toolkit_of_torch(folder);
  }
}

}  // namespace

PythonInstall inspect_python(const std::string& python, const Environment& environment,
                             double timeout) {
  Pipe output = make_pipe();
  const pid_t pid = spawn({.argv = {python, "-c", kQuestion},
                           .environment = environment,
                           .descriptors = {-1, output.write.get(), output.write.get()}});
  output.write.close();
  const auto said = read_answer(output.read, deadline_in(timeout));
  kill(-pid, SIGKILL);
  waitpid(pid, nullptr, said ? 0 : WNOHANG);
  if (!said) throw Error("no answer within " + text::duration(timeout));

  const std::size_t begin = said->find(kMark);
  const std::size_t end = said->rfind(kMark);
  if (begin == end) {
    const text::Strings lines = text::split(*said, "\n");
    throw Error("it does not run" + (lines.empty() ? "" : ": " + lines.back().substr(0, 200)));
  }
  const text::Strings lines = text::split(said->substr(begin, end - begin), "\n");
  PythonInstall install{.version = lines.front().substr(kMark.size())};
  std::for_each(lines.begin() + 1, lines.end(),
                [&](const std::string& folder) { add_packages(folder, install); });
  return install;
}

}  // namespace accel::host
