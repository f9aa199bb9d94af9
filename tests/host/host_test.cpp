// Tests how accel finds a machine's GPUs, limits and programs, using a fake NVML and fake kernel
// files.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "host/accelerators.hpp"
#include "host/resources.hpp"
#include "support/catch.hpp"

using namespace accel;
namespace fs = std::filesystem;

namespace {

/// A temporary folder that stands in for a machine's root directory.
struct FakeRoot {
  explicit FakeRoot(const Environment& files) {
    for (const auto& [name, content] : files) {
      fs::create_directories((path / name).parent_path());
      std::ofstream(path / name) << content;
    }
  }
  ~FakeRoot() { fs::remove_all(path); }

  fs::path path = fs::temp_directory_path() / ("accel-host-test-" + std::to_string(getpid()));
};

using Strings = std::vector<std::string>;

/// Returns the kernel's topology files for one CPU and for one AMD GPU of each gfx_target_version
/// in `targets`.
Environment amd_files(const std::vector<int>& targets) {
  const std::string nodes = "sys/class/kfd/kfd/topology/nodes/";
  Environment files{{"dev/kfd", ""},
                    {nodes + "0/properties", "cpu_cores_count 64\nsimd_count 0\n"}};
  for (int node = 1; const int target : targets) {
    const std::string minor = std::to_string(127 + node);
    files["dev/dri/renderD" + minor];
    files[nodes + std::to_string(node) + "/properties"] =
        "simd_count 440\ngfx_target_version " + std::to_string(target) + "\ndrm_render_minor " +
        minor + "\nunique_id 1844674407370955161" + std::to_string(node % 6) + "\n";
    ++node;
  }
  return files;
}

host::Accelerators find_in(const Environment& files, Environment environment = {}) {
  const FakeRoot root(files);
  environment["ACCEL_NVML_LIBRARY"] = "/absent.so";
  return host::find_accelerators(environment, root.path);
}

}  // namespace

TEST_CASE("NVML describes each GPU") {
  const host::Accelerators found = host::find_accelerators({{"ACCEL_NVML_LIBRARY", FAKE_NVML}});
  REQUIRE(found.gpus);
  REQUIRE(found.gpus->size() == 2);
  const host::Gpu& second = found.gpus->back();
  CHECK(second.name == "NVIDIA A100-SXM4-80GB");
  CHECK(second.pci_address == "00000000:02:00.0");
  CHECK(second.memory == 80ULL << 30);
  CHECK(second.has_bf16());
  CHECK(found.cuda == "12.8");
  CHECK(host::find_gpu(found, "GPU-00000001") == &second);
  CHECK(host::find_gpu(found, "2") == nullptr);
}

TEST_CASE("without NVML the count is unknown, not zero") {
  CHECK(!host::find_accelerators({{"ACCEL_NVML_LIBRARY", "/absent.so"}}).gpus);
}

TEST_CASE("granted devices are opaque, and end at the first that names nothing") {
  const auto granted = [](const char* value) {
    return host::listed_devices(host::nvidia(), {{"CUDA_VISIBLE_DEVICES", value}});
  };
  CHECK(granted("4, GPU-ab,MIG-cd") == std::vector<std::string>{"4", "GPU-ab", "MIG-cd"});
  CHECK(granted("0,-1,1") == std::vector<std::string>{"0"});
  CHECK(granted("NoDevFiles")->empty());
  CHECK(!host::listed_devices(host::nvidia(), {}));
}

TEST_CASE("cgroup version 2: the tightest ancestor decides") {
  const FakeRoot root({{"proc/self/cgroup", "0::/pod/job\n"},
                       {"sys/fs/cgroup/pod/job/cpu.max", "max 100000\n"},
                       {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                       {"sys/fs/cgroup/pod/job/memory.max", "1048576\n"},
                       {"sys/fs/cgroup/pod/job/memory.events", "oom 5\noom_kill 2\n"}});
  const host::Cgroup cgroup(root.path);
  CHECK(cgroup.cpu_quota() == 2.5);
  CHECK(cgroup.memory_limit() == 1048576);
  CHECK(cgroup.oom_kills() == 2);
}

TEST_CASE("cgroup version 1, seen from inside a container") {
  const FakeRoot root({{"proc/self/cgroup", "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n0::/\n"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n"},
                       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"},
                       {"sys/fs/cgroup/memory/memory.oom_control", "under_oom 0\noom_kill 0\n"}});
  const host::Cgroup cgroup(root.path);
  CHECK(cgroup.cpu_quota() == 4.0);
  CHECK(!cgroup.memory_limit());
  CHECK(cgroup.oom_kills() == 0);
}

TEST_CASE("the visible GPUs are those that torch would count") {
  const host::Accelerators found = host::find_accelerators({{"ACCEL_NVML_LIBRARY", FAKE_NVML}});
  const auto visible = [&](const char* value) {
    return *host::visible_devices(found, host::nvidia(), {{"CUDA_VISIBLE_DEVICES", value}});
  };
  CHECK(visible("0,1,2,3,4,5,6,7") == Strings{"0", "1"});
  CHECK(visible("1,7,0") == Strings{"1"});
  CHECK(visible("GPU-00000001,GPU-ffff") == Strings{"GPU-00000001"});
  CHECK(visible("0,1,0").empty());
}

TEST_CASE("AMD's GPUs are counted from the kernel's files, and HIP's numbers lie within ROCr's") {
  const auto visible = [](const Environment& environment) {
    const host::Accelerators found = find_in(amd_files({90010, 90010, 90010, 90010}), environment);
    REQUIRE(found.vendor == &host::amd());
    CHECK(found.gpus->front().name == "AMD gfx90a");
    return *host::visible_devices(found, host::amd(), environment);
  };
  CHECK(visible({}).size() == 4);
  CHECK(visible({{"ROCR_VISIBLE_DEVICES", "2,3"}}) == Strings{"0", "1"});
  CHECK(visible({{"ROCR_VISIBLE_DEVICES", "2,3"}, {"CUDA_VISIBLE_DEVICES", "2,3"}}) ==
        Strings{"0", "1"});
  CHECK(visible({{"ROCR_VISIBLE_DEVICES", "2,3"}, {"HIP_VISIBLE_DEVICES", "1,2"}}) == Strings{"1"});
  CHECK(visible({{"ROCR_VISIBLE_DEVICES", "GPU-fffffffffffffffb"}}) == Strings{"0"});
  CHECK(visible({{"CUDA_VISIBLE_DEVICES", "3"}}) == Strings{"3"});
}

TEST_CASE("a container has only the AMD GPUs whose device files it was given") {
  Environment files = amd_files({90402, 90402});
  files.erase("dev/dri/renderD128");
  CHECK(find_in(files).gpus->size() == 1);
}

TEST_CASE("a laptop is no GPU machine") {
  Environment files = amd_files({110003});
  files["dev/accel/accel0"];
  const host::Accelerators found = find_in(files);
  CHECK(found.vendor == nullptr);
  CHECK(found.passed_over.size() == 2);

  const host::Accelerators desktop = find_in(amd_files({100306, 110000}));
  CHECK(host::visible_devices(desktop, host::amd(), {}) == Strings{"1"});
}

TEST_CASE("only a card of Intel's counts, not the graphics of its processor") {
  for (const std::string address : {"0000:00:02.0", "0000:03:00.0"}) {
    const FakeRoot root(
        {{"sys/devices/" + address + "/vendor", "0x8086\n"}, {"sys/class/drm/card0/dev", ""}});
    fs::create_symlink(root.path / "sys/devices" / address,
                       root.path / "sys/class/drm/card0/device");
    const auto found = host::find_accelerators({{"ACCEL_NVML_LIBRARY", "/absent.so"}}, root.path);
    CHECK(found.vendor == (address == "0000:03:00.0" ? host::vendor_of("MULTI_XPU") : nullptr));
  }
}
