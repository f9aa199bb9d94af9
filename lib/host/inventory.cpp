#include "host/inventory.hpp"

#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "base/os/fd.hpp"
#include "base/text.hpp"

namespace accel::host {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMark = "<accel>";
constexpr const char* kPrintVersionAndPath =
    "import sys; print('\\n'.join(['<accel>' + sys.version.split()[0]] + sys.path + ['<accel>']))";

/// Returns the value from the first line of `file` that begins with `start`, without the ':' or '='
/// and the quotes around the value.
std::string line_after(const fs::path& file, std::string_view start) {
  constexpr std::size_t kHead = 8192;
  for (const std::string& line : text::split(read_file(file, kHead).value_or(""), "\r\n")) {
    if (line.starts_with(start))
      return std::string(text::trim(line.substr(start.size()), " \t:=\""));
  }
  return {};
}

std::string toolkit_of_torch(const fs::path& folder) {
  for (const auto& [name, label] : {std::pair{"cuda", "CUDA"}, {"hip", "ROCm"}}) {
    const text::Strings pieces = text::split(line_after(folder / "torch/version.py", name), " '\"");
    if (!pieces.empty() && pieces.back() != "None") return label + (" " + pieces.back());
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
    // Python imports the first copy on its search path, so later copies do not count.
    if (install.packages.contains(name)) continue;
    const std::string version = line_after(path / (is_wheel ? "METADATA" : "PKG-INFO"), "Version:");
    if (version.empty()) continue;
    install.packages[name] = version;
    if (name == "torch") install.torch_toolkit = toolkit_of_torch(folder);
  }
}

}  // namespace

System inspect_system() {
  utsname kernel{};
  uname(&kernel);
  std::array<char, 64> libc{};
  confstr(_CS_GNU_LIBC_VERSION, libc.data(), libc.size());
  const auto soft_limit = [](auto resource) {
    rlimit limit{};
    getrlimit(resource, &limit);
    return limit.rlim_cur == RLIM_INFINITY ? std::nullopt : std::optional(limit.rlim_cur);
  };
  return {.os = line_after("/etc/os-release", "PRETTY_NAME"),
          .kernel = fmt::format("{} {} {}", kernel.sysname, kernel.release, kernel.machine),
          .libc = libc.data(),
          .cpu = line_after("/proc/cpuinfo", "model name"),
          .cores = sysconf(_SC_NPROCESSORS_ONLN),
          .memory = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE),
          .memory_limit = Cgroup().memory_limit(),
          .shm = shared_memory(),
          .limits = {{"open_files", soft_limit(RLIMIT_NOFILE)},
                     {"processes", soft_limit(RLIMIT_NPROC)},
                     {"locked_memory", soft_limit(RLIMIT_MEMLOCK)},
                     {"stack", soft_limit(RLIMIT_STACK)},
                     {"address_space", soft_limit(RLIMIT_AS)}}};
}

std::string marked_answer(const text::Strings& argv, const Environment& environment) {
  Pipe output = make_pipe();
  const pid_t pid = spawn({.argv = argv,
                           .environment = environment,
                           .descriptors = {-1, output.write.get(), output.write.get()},
                           .own_group = false});
  output.write.close();
  const std::string printed =
      read_file(fmt::format("/proc/self/fd/{}", output.read.get())).value_or("");
  kill(pid, SIGKILL);
  waitpid(pid, nullptr, 0);

  const std::size_t begin = printed.find(kMark);
  const std::size_t end = printed.rfind(kMark);
  if (begin == end) {
    const std::string cause = text::last_line(printed).substr(0, 200);
    throw Error("it does not run" + (cause.empty() ? "" : ": " + cause));
  }
  return printed.substr(begin + kMark.size(), end - begin - kMark.size());
}

PythonInstall inspect_python(const std::string& python, const Environment& environment) {
  text::Strings lines =
      text::split(marked_answer({python, "-c", kPrintVersionAndPath}, environment), "\n");
  if (lines.empty()) throw Error("it does not report its version");
  PythonInstall install{.version = lines.front()};
  std::for_each(lines.begin() + 1, lines.end(),
                [&](const std::string& folder) { add_packages(folder, install); });
  return install;
}

}  // namespace accel::host
