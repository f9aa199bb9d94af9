#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "host/accelerators.hpp"
#include "host/resources.hpp"
#include "support/catch.hpp"

using namespace accel;
namespace fs = std::filesystem;

namespace {

/// A folder that stands for the root of a machine.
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
    return host::granted_devices(host::nvidia(), {{"CUDA_VISIBLE_DEVICES", value}});
  };
  CHECK(granted("4, GPU-ab,MIG-cd") == std::vector<std::string>{"4", "GPU-ab", "MIG-cd"});
  CHECK(granted("0,-1,1") == std::vector<std::string>{"0"});
  CHECK(granted("NoDevFiles")->empty());
  CHECK(!host::granted_devices(host::nvidia(), {}));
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
