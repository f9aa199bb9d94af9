#include "plan/plan.hpp"

#include <csignal>

#include <fmt/format.h>

#include "plan/planner.hpp"

namespace accel::plan {
namespace {

using config::Source;

void refuse_the_unsupported(const config::Config& config) {
  const bool sagemaker = config.text("compute_environment") == "AMAZON_SAGEMAKER" ||
                         config.text("distributed_type").ends_with("_PARALLEL") ||
                         config.given("aws_access_key_id") || config.given("aws_secret_access_key");
  if (sagemaker) {
    throw Error("accel does not launch jobs on SageMaker; use 'accelerate launch' for this one");
  }
  const bool pod =
      config.source("tpu_use_cluster") == Source::flag || config.text("distributed_type") == "XLA";
  if (pod && config.is_on("tpu_use_cluster")) {
    throw Error(fmt::format(
        "accel does not start TPU pods, as {} asks; run 'accel launch --tpu --no_tpu_cluster' on "
        "each of the pod's workers",
        config.cite("tpu_use_cluster")));
  }
}

void mention_idle_flags(Planner& planner) {
  for (const config::Entry& entry : planner.config.entries()) {
    if (entry.origin.source == Source::flag && !entry.setting->ignored.empty()) {
      planner.warn(fmt::format("{} has no effect: {}", entry.origin.where, entry.setting->ignored));
    }
  }
}

void plan_supervision(Planner& planner) {
  const config::Config& config = planner.config;
  Supervision& supervision = planner.job.supervision;
  supervision = {.max_restarts = config.integer("max_restarts"),
                 .shutdown_timeout = config.number("shutdown_timeout"),
                 .hang_timeout = config.number("hang_timeout"),
                 .stop_signals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT}};
  const auto inherited = lookup(planner.host.environment, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
  if (inherited && !config.given("shutdown_timeout")) {
    supervision.shutdown_timeout =
        text::to_number(*inherited).value_or(supervision.shutdown_timeout);
  }
  for (const std::string& word : config.list("signals_to_handle")) {
    const std::string name = text::replace_all(text::upper(word), "SIG", "");
    if (name == "USR1" || name == "USR2") {
      supervision.stop_signals.push_back(name == "USR1" ? SIGUSR1 : SIGUSR2);
    } else if (name != "INT" && name != "TERM" && name != "HUP" && name != "QUIT") {
      planner.refuse(fmt::format(
          "{} names {}; accel handles SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1 and SIGUSR2",
          config.cite("signals_to_handle"), word));
    }
  }
}

std::string summarise(const Planner& planner) {
  const JobSpec& job = planner.job;
  const Membership layout = as_configured(job);
  std::string ranks = text::count(layout.local_world_size, "rank");
  if (job.devices.kind == DeviceKind::xla) {
    ranks = planner.config.given("num_processes")
                ? text::count(planner.config.integer("num_processes"), "rank")
                : "a rank for each device";
  }
  const bool engine =
      planner.type == "FSDP" || planner.type == "DEEPSPEED" || planner.type == "MEGATRON_LM";
  const std::string precision = planner.config.text("mixed_precision");
  // Other machines may give other counts of their own.
  const bool uneven =
      layout.machines > 1 && planner.config.source("nproc_per_node") == Source::flag;
  return fmt::format("{} × {}{}, {}{}, {}", text::count(layout.machines, "machine"), ranks,
                     uneven ? " here" : "", job.devices.label,
                     engine ? " with " + planner.type : "", precision == "no" ? "fp32" : precision);
}

}  // namespace

void Planner::lack(std::string message, int code) {
  if (config.is_on("dry_run")) return warn(std::move(message));
  if (refusals.empty()) exit_code = code;
  refuse(std::move(message));
}

bool needs_accelerators(const config::Config& config) {
  return !asks_for_cpu(config) && config.text("distributed_type") != "XLA";
}

bool needs_topology(const config::Config& config) {
  return config.is_on("enable_cpu_affinity") || config.given("numa_binding");
}

JobSpec plan(const config::Config& config, const host::Host& host, const text::Strings& command) {
  refuse_the_unsupported(config);
  Planner planner{config, host};
  JobSpec& job = planner.job;
  job.host_name = host.name;
  job.role = config.text("role");
  job.cluster = plan_cluster(config, host, job.warnings);
  plan_devices(planner);
  plan_ranks(planner);
  plan_variables(planner);
  plan_output(planner);
  plan_binding(planner);
  plan_supervision(planner);
  plan_program(planner, command);
  mention_idle_flags(planner);
  if (!planner.refusals.empty()) throw Error(text::join(planner.refusals, "\n"), planner.exit_code);
  job.summary = summarise(planner);
  return job;
}

}  // namespace accel::plan
