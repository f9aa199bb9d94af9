// Tests hostfiles, host filters, and the plans for starting launchers through ssh or mpirun.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "plan/hosts.hpp"
#include "plan/setup.hpp"

namespace accel::plan {
namespace {

struct Hostfile {
  explicit Hostfile(std::string_view text) { std::ofstream(path) << text; }
  ~Hostfile() { unlink(path.c_str()); }

  std::string path = std::filesystem::temp_directory_path() / ("hosts-" + std::to_string(getpid()));
};

Placement lay(const Settings& flags, const Settings& file = {}) {
  return Setup(flags, file).placement();
}

std::vector<int> ranks_on_each(const Placement& placement) {
  std::vector<int> counts;
  while (counts.size() < placement.launchers.size()) {
    counts.push_back(placement.job_of(counts.size()).options.ranks.per_machine.value);
  }
  return counts;
}

HostList include(const HostList& all, const char* choice) { return filter(all, {choice}, false); }
HostList exclude(const HostList& all, const char* choice) { return filter(all, {choice}, true); }

TEST_CASE("hostfiles of DeepSpeed, Open MPI, MPICH and PBS") {
  CHECK(parse_hostfile("\xEF\xBB\xBF# GPUs\r\na slots=2 max_slots=4\r\n\nu@b:1\nc # all\nd\nd\n::1",
                       "f") ==
        HostList{{"a", {0, 1}}, {"u@b", {0}}, {"c", {}}, {"d", {0, 1}}, {"::1", {}}});
  for (const char* line : {"a slots=0", "a slots=x", "a 4", "a:", "a slots = 2"}) {
    CHECK(error_of([&] { parse_hostfile(std::string("b\n\n") + line, "f"); }).starts_with("f:3: "));
  }
  CHECK_THROWS_AS(parse_hostfile("# nothing\n", "f"), Error);
  using namespace std::string_literals;
  CHECK_CONTAINS(error_of([] { parse_hostfile("\xFF\xFEh\0\n\0"s, "f"); }), "save it as UTF-8");
  CHECK_CONTAINS(error_of([] { parse_hostfile("a\u00A0slots=2", "f"); }), "no-break space");
  const Hostfile from_windows("\xEF\xBB\xBFnode slots=2\r\n");
  CHECK(first_host_in(from_windows.path) == "node");
}

TEST_CASE("a host's name can never be an option or a command") {
  for (const char* name :
       {"-oProxyCommand=x", "-v", "u@-v", "a;b", "$(a)", "a b", "a\n", "u@", ""}) {
    CHECK_THROWS_AS(parse_hosts({name}, "--hosts"), Error);
  }
  CHECK_THROWS_AS(parse_hosts({"a", "a:2"}, "--hosts"), Error);
}

TEST_CASE("DeepSpeed's filters") {
  const HostList all = parse_hosts({"a:2", "b:3", "c:1"}, "");
  CHECK(include(all, "b:2,0@a") == HostList{{"a", {0, 1}}, {"b", {0, 2}}});
  CHECK(exclude(all, "a@b:1@c:0") == HostList{{"b", {0, 2}}});
  for (const char* wrong : {"d", "a:2", "a:x", "a@b@c"}) {
    CHECK_THROWS_AS(exclude(all, wrong), Error);
  }
}

TEST_CASE("slots give each machine's count, unless fewer ranks are asked for") {
  CHECK(ranks_on_each(lay({{"hosts", "a:2,b:3"}}, {{"num_processes", "8"}})) == std::vector{2, 3});
  CHECK(ranks_on_each(lay({{"hosts", "a:2,b:3"}, {"num_processes", "5"}})) == std::vector{2, 3});
  CHECK(ranks_on_each(lay({{"hosts", "a:2,b:3"}, {"num_processes", "2"}})) == std::vector{1, 1});
  CHECK_THROWS_AS(lay({{"hosts", "a:2,b:3"}, {"num_processes", "6"}}), Error);
  CHECK_THROWS_AS(lay({{"hosts", "a,b"}, {"num_machines", "3"}}), Error);
}

TEST_CASE("DeepSpeed's hostfile is used as accelerate would use it") {
  const Hostfile hosts("a slots=4\nb slots=4\n");
  const Settings file{{"distributed_type", "DEEPSPEED"},
                      {"deepspeed_hostfile", hosts.path},
                      {"num_machines", "2"},
                      {"num_processes", "8"}};
  const auto filtered = lay({{"deepspeed_inclusion_filter", "a@b:1,3"}}, file);
  CHECK(ranks_on_each(filtered) == std::vector{4, 2});
  CHECK_FALSE(filtered.job_of(0).options.devices.gpu_ids.given);
  CHECK(filtered.job_of(1).options.devices.gpu_ids.value == text::Strings{"1", "3"});
  CHECK_FALSE(Setup({{"deepspeed_multinode_launcher", "standard"}, {"main_process_ip", "a"}}, file)
                  .is_placed());
  CHECK_FALSE(Setup({{"num_machines", "1"}}, file).is_placed());

  const JobSpec by_hand =
      Setup({{"deepspeed_multinode_launcher", "nossh"}, {"machine_rank", "1"}}, file).job();
  CHECK(by_hand.cluster.address == "a");
  CHECK(std::vector{by_hand.cluster.index, by_hand.local_ranks} == std::vector{1, 4});
}

TEST_CASE("a scheduler overrules a file's hosts, and clashes with a flag's") {
  const Environment scheduled{{"PET_NNODES", "2"}, {"PET_MASTER_ADDR", "a"}};
  CHECK_FALSE(Setup({}, {{"hosts", "a,b"}}, scheduled).is_placed());
  CHECK_CONTAINS(Setup({{"hosts", "a,b"}}, {}, scheduled).refusal(), "both say where the job runs");
}

TEST_CASE("what every host would refuse is refused here, in the user's words") {
  CHECK_CONTAINS(Setup({{"hosts", "a,b"}, {"num_processes", "3"}}, {}).refusal(),
                 "--num_processes 3 does not divide evenly over 2 machines");
}

TEST_CASE("a file for one process does not limit a job on several machines") {
  Setup setup(4);
  setup.file("distributed_type", "NO").file("num_processes", "1");
  setup.flag("num_machines", "2").flag("main_process_ip", "a");
  CHECK(setup.each("WORLD_SIZE") == "8 8 8 8");
  CHECK_CONTAINS(setup.warnings(), "has no effect with --num_machines 2");
  CHECK(setup.flag("hosts", "a,b").is_placed());
}

TEST_CASE("a hostfile is read whole, or refused at a stated limit") {
  std::string lines;
  for (int line = 0; line < 100'000; ++line)
    lines += "a-long-host-name-" + std::to_string(line) + " slots=8\n";
  const Hostfile file(lines);
  const HostList hosts = read_hostfile({{file.path}});
  CHECK(hosts.size() == 100'000);
  CHECK(include(hosts, "a-long-host-name-99999").size() == 1);
  CHECK_CONTAINS(error_of([&] { parse_hostfile(lines + lines, "f"); }), "limit of 1048576 ranks");
  const Hostfile huge(std::string(17 << 20, '\n') + "a");
  CHECK_CONTAINS(error_of([&] { read_hostfile({{huge.path}}); }), "limit of 16 MiB");
}

}  // namespace
}  // namespace accel::plan
