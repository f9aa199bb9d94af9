// Tests how flags and a scheduler's variables decide the machines and the rendezvous endpoint.
#include "plan/setup.hpp"

namespace accel {
namespace {

struct Planned : plan::ClusterSpec {
  config::MachineOptions options;
  text::Strings warnings;
};

Planned cluster_of(const Settings& flags, const Environment& environment = {},
                   const Settings& file = {}) {
  const Setup setup(flags, file, environment);
  const plan::JobSpec job = setup.job();
  return {job.cluster, job.options.machines, setup.warned};
}

Environment step(Environment changes = {}) {
  changes.insert({{"SLURM_JOB_ID", "77"},
                  {"SLURM_STEP_ID", "0"},
                  {"SLURM_STEP_NUM_NODES", "3"},
                  {"SLURM_STEP_NUM_TASKS", "8"},
                  {"SLURM_STEP_TASKS_PER_NODE", "2,3(x2)"},
                  {"SLURM_STEP_NODELIST", "r[2-3]gpu[07,09-10],cpu1"},
                  {"SLURM_NODEID", "2"},
                  {"SLURM_PROCID", "6"},
                  {"SLURM_LOCALID", "1"}});
  return changes;
}

TEST_CASE("an endpoint takes every form that torchrun does") {
  const auto place = [](const char* endpoint) {
    const auto cluster =
        cluster_of({{"num_machines", "2"}, {"rdzv_backend", "c10d"}, {"rdzv_endpoint", endpoint}});
    return cluster.address + " " + std::to_string(cluster.port);
  };
  CHECK(place("node") == "node 29400");
  CHECK(place(" node:7 ") == "node 7");
  CHECK(place("[fd00::1]:7") == "fd00::1 7");
  CHECK(place("[fd00::1]") == "fd00::1 29400");
  CHECK(place("fd00::1") == "fd00::1 29400");
  for (const char* wrong : {"node:", "node:x", "node:70000", ":7", "node:0", "tcp://node:7"}) {
    CHECK_THROWS_AS(place(wrong), Error);
  }
}

TEST_CASE("one machine uses loopback, whatever a file says") {
  const Settings file{
      {"num_machines", "4"}, {"machine_rank", "3"}, {"main_process_ip", "10.1.1.1"}};
  for (const Settings& flags :
       {Settings{{"num_machines", "1"}}, Settings{{"standalone", "true"}}}) {
    const auto cluster = cluster_of(flags, {}, file);
    CHECK(cluster.launchers == 1);
    CHECK(cluster.index == 0);
    CHECK(cluster.address == "127.0.0.1");
  }
  CHECK(cluster_of({{"standalone", "true"}}, step()).launchers == 1);
  CHECK(cluster_of({{"standalone", "true"}, {"main_process_port", "5"}}).warnings.size() == 1);
}

TEST_CASE("layouts that cannot work are refused") {
  CHECK_THROWS_AS(cluster_of({{"num_machines", "2"}}), Error);
  CHECK_THROWS_AS(cluster_of({{"num_machines", "2"}, {"standalone", "true"}}), Error);
  CHECK_THROWS_AS(
      cluster_of({{"num_machines", "2"}, {"machine_rank", "2"}, {"main_process_ip", "a"}}), Error);
}

TEST_CASE("rdzv_conf sets what it can, and says what it cannot") {
  const auto cluster = cluster_of({{"rdzv_conf",
                                    "join_timeout=5, keep_alive_interval=2,is_host=0,"
                                    "store_type=tcp,last_call_timeout=1"}});
  CHECK(cluster.options.join_timeout.value == 5);
  CHECK(cluster.options.heartbeat_timeout.value == 6);
  CHECK(cluster.hosting == config::Hosting::never);
  CHECK(cluster.options.last_call == 1);
  CHECK(cluster.warnings.empty());
  CHECK(
      cluster_of({{"rdzv_conf", "timeout=5"}, {"rdzv_timeout", "9"}}).options.join_timeout.value ==
      9);
  CHECK(cluster_of({{"rdzv_conf", "read_timeout=5"}, {"standalone", "true"}}).warnings.size() == 1);
  for (const char* wrong : {"timeout", "=1", "timeout=soon", "is_host=maybe"}) {
    CHECK_THROWS_AS(cluster_of({{"rdzv_conf", wrong}}), Error);
  }
}

TEST_CASE("a Slurm step gives the whole layout") {
  const auto cluster = cluster_of({}, step());
  CHECK(std::vector{cluster.launchers, cluster.index, cluster.options.count.value,
                    cluster.machine_rank, cluster.first_local_rank,
                    cluster.local_world_size.value()} == std::vector{8, 6, 3, 2, 1, 3});
  CHECK(cluster.address == "r2gpu07");
  CHECK(cluster.port != cluster_of({}, step({{"SLURM_STEP_ID", "1"}})).port);
  CHECK(cluster_of({}, step({{"MASTER_ADDR", "ib0"}})).address == "ib0");
  CHECK(cluster_of({{"rdzv_endpoint", "head:9"}}, step()).address == "head");
  CHECK(cluster_of({}, step({{"SLURM_STEP_NUM_TASKS", "3"}})).index == 2);
}

TEST_CASE("a batch script or an interactive shell is not a step") {
  CHECK(cluster_of({}, step({{"SLURM_STEP_ID", ""}})).launchers == 1);
  CHECK(cluster_of({}, step({{"SLURM_STEP_ID", "4294967290"}})).launchers == 1);
  CHECK(cluster_of({}, step({{"SLURM_PTY_PORT", "40000"}})).launchers == 1);
}

TEST_CASE("mpirun inside an allocation overrules the step of its daemons") {
  const auto cluster = cluster_of({}, step({{"PMI_RANK", "3"},
                                            {"PMI_SIZE", "4"},
                                            {"MPI_LOCALRANKID", "1"},
                                            {"MPI_LOCALNRANKS", "2"},
                                            {"MASTER_ADDR", "a"}}));
  CHECK(std::vector{cluster.launchers, cluster.index, cluster.options.count.value} ==
        std::vector{4, 3, 2});
}

TEST_CASE("Kubeflow's elastic policy of a fixed size") {
  const auto cluster = cluster_of(
      {},
      {{"PET_NNODES", "4:4"}, {"PET_RDZV_BACKEND", "c10d"}, {"PET_RDZV_ENDPOINT", "w-0:23456"}});
  CHECK(cluster.launchers == 4);
  CHECK(cluster.options.c10d);
}

}  // namespace
}  // namespace accel
