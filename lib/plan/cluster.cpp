// Plans this launcher's position among the job's launchers, and their rendezvous endpoint.
#include <fmt/format.h>

#include "plan/planner.hpp"

namespace accel::plan {
namespace {

using config::Hosting;
using config::Via;

constexpr int kStaticPort = 29500;
constexpr int kC10dPort = 29400;

void place_launcher(const config::MachineOptions& machines, ClusterSpec& cluster) {
  cluster.launchers = machines.count.value;
  cluster.index = cluster.machine_rank = machines.rank.value;
  if (machines.task.count > 0) {
    cluster.launchers = machines.task.count;
    cluster.index = machines.task.index;
    cluster.first_local_rank = machines.task.local_index;
    cluster.local_world_size = machines.task.local_count;
  }
  cluster.min_machines = machines.min_machines > 0 ? machines.min_machines : cluster.launchers;
  cluster.fixed_launchers = machines.fixed_launchers;
  cluster.silent = machines.via == Via::mpirun ? cluster.index > 0 : cluster.first_local_rank > 0;

  if (cluster.machine_rank < machines.count.value) return;
  if (!machines.c10d) {
    throw Error(fmt::format("{} does not fit {}: machines are numbered from 0 to {}",
                            machines.rank.citation, machines.count.citation,
                            machines.count.value - 1));
  }
  cluster.index = cluster.machine_rank = 0;
}

}  // namespace

void plan_cluster(Planner& planner) {
  const config::MachineOptions& machines = planner.options.machines;
  ClusterSpec& cluster = planner.job.cluster;
  place_launcher(machines, cluster);
  cluster.run_id = machines.run_id.empty() ? "none" : machines.run_id;
  cluster.port = machines.port.value;
  cluster.hosting = machines.hosting != Hosting::by_rank ? machines.hosting
                    : machines.c10d                      ? Hosting::if_local
                    : cluster.index == 0                 ? Hosting::always
                                                         : Hosting::never;
  if (!cluster.has_peers() && machines.via != Via::ssh) return;
  for (const config::Cited<double>& seconds : {machines.join_timeout, machines.heartbeat_timeout}) {
    if (seconds.value <= 0) throw Error(seconds.citation + " must be a number of seconds above 0");
  }
  if (!cluster.has_peers()) return;

  cluster.address = machines.address;
  // A launcher started through ssh learns the address and the port later, from the ssh connections.
  if (machines.via == Via::ssh && machines.endpoint.empty()) return;
  if (cluster.address.empty()) {
    throw Error(fmt::format(
        "{} needs a rendezvous endpoint: give every machine {}", machines.count.citation,
        machines.c10d ? "--rdzv_endpoint HOST:PORT, naming one of them"
                      : "the address of machine 0 in --master_addr or --main_process_ip"));
  }
  if (!machines.port.given) {
    cluster.port = machines.c10d && !machines.endpoint.empty() ? kC10dPort : kStaticPort;
  } else if (cluster.port == 0) {
    throw Error(machines.port.citation +
                " picks a random free port, which the other machines cannot know; give them all "
                "the same port, such as 29500");
  }
}

Membership as_configured(const JobSpec& job) {
  const ClusterSpec& cluster = job.cluster;
  const config::MachineOptions& machines = job.options.machines;
  const bool alone = cluster.launchers == 1;
  const bool known_main = cluster.index == 0 && !machines.local_address.empty();
  const config::Cited<int>& total = job.options.ranks.total;
  return {.world_size = total.given && !alone ? total.value : cluster.launchers * job.local_ranks,
          .first_rank = cluster.index * job.local_ranks,
          .machines = machines.count.value,
          .machine_rank = cluster.machine_rank,
          .first_local_rank = cluster.first_local_rank * job.local_ranks,
          .local_world_size = cluster.local_world_size.value_or(1) * job.local_ranks,
          .master_addr = known_main ? machines.local_address : cluster.address,
          .master_port = alone ? cluster.port : 0,
          .machine_devices = text::Strings(cluster.local_world_size.value_or(0) * job.local_ranks,
                                           std::string(kAuto))};
}

}  // namespace accel::plan
