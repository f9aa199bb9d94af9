// Tests, with random settings, that a host started through --hosts plans the same ranks as a
// launcher started there by hand.
#include <random>

#include "plan/setup.hpp"
#include "protocol/texts.hpp"

namespace accel {
namespace {

const std::map<std::string, text::Strings> kChoices{
    {"distributed_type", {"NO", "MULTI_GPU", "MULTI_CPU", "FSDP", "DEEPSPEED", "XLA"}},
    {"use_cpu", {"true", "false"}},
    {"num_processes", {"1", "4", "6", "12"}},
    {"nproc_per_node", {"1", "2", "auto", "gpu"}},
    {"gpu_ids", {"all", "1", "0,2"}},
    {"mixed_precision", {"bf16", "fp8"}},
    {"num_cpu_threads_per_process", {"3"}},
    {"oversubscribe", {"true"}},
    {"virtual_local_rank", {"true"}},
    {"enable_cpu_affinity", {"true"}},
    {"debug", {"true"}},
    {"role", {"tr%41iner\xff"}},
    {"env", {"A=1", "OMP_NUM_THREADS=7"}},
    {"python", {"/opt/python"}},
    {"rdzv_backend", {"c10d"}},
    {"rdzv_id", {"mine"}},
    {"max_restarts", {"2"}},
    {"tee", {"3", "0:1"}},
    {"redirects", {"2"}},
    {"local_ranks_filter", {"1"}},
    {"log_dir", {"logs"}},
    {"prefix", {"true"}},
    {"fsdp_version", {"2"}},
    {"zero_stage", {"3"}},
    {"gradient_accumulation_steps", {"4"}},
    {"dynamo_backend", {"INDUCTOR"}},
    {"parallelism_config_tp_size", {"2"}},
    {"use_parallelism_config", {"true"}}};

/// Returns everything that a launcher's ranks get, or a note that the launcher refused the job.
text::Strings describe(const std::function<plan::JobSpec()>& plan, const Setup& setup) try {
  plan::JobSpec job = plan();
  // In a real run, the ssh connection supplies this address.
  if (job.cluster.address.empty()) job.cluster.address = "h0";
  text::Strings lines;
  for (const auto& rank : plan::assign(job, plan::as_configured(job), setup.host.environment)) {
    lines.push_back(
        protocol::protect_bytes({rank.rank, rank.device, rank.argv, rank.variables, rank.prefix,
                                 rank.out.show, rank.out.log, rank.err.show, rank.err.prefix})
            .dump());
  }
  return lines;
} catch (const Error&) {
  return {"refused"};
}

TEST_CASE("settings plan the same ranks and variables with and without --hosts") {
  std::mt19937 random(2024);  // NOLINT(bugprone-random-generator-seed)
  int planned = 0;
  for (int round = 0; round < 600; ++round) {
    Setup setup(random() % 2 * 4);
    if (random() % 4 == 0) setup.inherit("ACCELERATE_MIXED_PRECISION", "fp16");
    text::Strings given;
    for (const auto& [key, values] : kChoices) {
      for (const bool flag : {false, true}) {
        if (random() % 8 != 0) continue;
        const std::string& value = values[random() % values.size()];
        flag ? setup.flag(key, value) : setup.file(key, value);
        given.push_back((flag ? "--" : "") + key + "=" + value);
      }
    }
    const int hosts = 1 + random() % 3;
    const int index = random() % hosts;
    CAPTURE(given, hosts, index);

    Setup by_hand = setup;
    by_hand.flag("num_machines", std::to_string(hosts)).flag("machine_rank", std::to_string(index));
    by_hand.flag("main_process_ip", "h0");
    const text::Strings expected = describe([&] { return by_hand.job(); }, setup);

    setup.flag("hosts", std::string("h0,h1,h2").substr(0, 3 * hosts - 1));
    const auto through_ssh = [&] {
      const std::string sent = protocol::protect_bytes(setup.placement().job_of(index)).dump();
      text::Strings warnings;
      return std::get<plan::JobSpec>(plan::plan(
          protocol::restore_bytes(nlohmann::json::parse(sent)).get<plan::RemoteJob>().options,
          setup.host, warnings));
    };
    REQUIRE(describe(through_ssh, setup) == expected);
    planned += expected.front() != "refused";
  }
  CHECK(planned > 450);
}

}  // namespace
}  // namespace accel
