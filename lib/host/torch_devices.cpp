#include "host/torch_devices.hpp"

#include "base/os/error.hpp"
#include "host/inventory.hpp"
#include "host/probe.hpp"
#include "host/programs.hpp"

namespace accel::host {

Accelerators ask_torch(const Host& host, const std::string& python, const Vendor* vendor,
                       const Environment& environment, double timeout) {
  const auto interpreter = find_python(host, python);
  if (!interpreter) throw Error("there is no Python");
  text::Strings argv{*interpreter, python_file(host, "count.py")};
  if (vendor) argv.emplace_back(vendor->torch_name);
  const Probe probe(timeout, [&] { return marked_answer(argv, environment); });
  text::Strings lines;
  try {
    lines = text::split(probe.answer(), "\n");
  } catch (const Error& error) {
    throw Error(*interpreter + ": " + error.what());
  }

  Accelerators found{.gpus = std::vector<Gpu>()};
  if (lines.size() > 1) found.vendor = vendor_in_torch(lines.front());
  for (int index = 0; index + 1 < std::ssize(lines); ++index)
    found.gpus->push_back({.index = index, .name = text::printable(lines[index + 1])});
  return found;
}

bool has_cpu_torch(const Host& host, const std::string& python, const Environment& environment,
                   double timeout) try {
  constexpr const char* kPrintToolkit = R"(
import importlib.machinery
[folder] = importlib.machinery.PathFinder.find_spec("torch").submodule_search_locations
exec(open(folder + "/version.py").read(), version := {})
print("<accel>", version["cuda"] or version["hip"] or version.get("xpu"), "<accel>", sep="")
)";
  const auto interpreter = find_python(host, python);
  if (!interpreter) return false;
  const Probe probe(
      timeout, [&] { return marked_answer({*interpreter, "-c", kPrintToolkit}, environment); });
  return probe.answer() == "None";
} catch (const Error&) {
  return false;
}

void count_with_torch(Host& host, const std::string& python, double timeout) {
  Accelerators& found = host.accelerators;
  // Do not ask torch if CUDA_VISIBLE_DEVICES or the vendor's equivalent lists devices: the list
  // already gives the count, and torch would renumber them from 0.
  if (!found.vendor || found.gpus || listed_devices(*found.vendor, host.environment)) return;
  try {
    found.gpus = ask_torch(host, python, found.vendor, host.environment, timeout).gpus;
  } catch (const Error&) {
    found.gpus.reset();
  }
}

}  // namespace accel::host
