#include "render/status_data.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "render/evidence.hpp"
#include "render/pace.hpp"
#include "render/status_text.hpp"

namespace accel::render {
namespace {

using analysis::JobStatus;
using analysis::RankStatus;
using nlohmann::json;

json if_known(const std::string& text) { return text.empty() ? json() : json(text); }
json if_known(std::integral auto number) { return number < 0 ? json() : json(number); }
json if_known(double number) { return number < 0 ? json() : json(number); }

json summary_of(const JobStatus& job) {
  json fields{{"id", job.info.id},
              {"pid", job.info.pid > 0 ? json(job.info.pid) : json()},
              {"command", job.info.command},
              {"started", if_known(job.info.started)},
              {"seconds", job.seconds},
              {"log_dir", if_known(job.info.logs)},
              {"state", job.state},
              {"attempt", job.attempt},
              {"directory", if_known(job.info.directory)},
              {"step", if_known(job.steps.step)},
              {"total_steps", if_known(job.steps.total)},
              {"eta_seconds", if_known(job.pace.seconds_left)},
              {"memory_bytes", if_known(job.memory())}};
  fields.update(pace_json(job.pace));
  if (job.last_bottleneck.is_object()) fields["bottleneck"] = job.last_bottleneck;
  return fields;
}

json identity_of(const JobStatus::Rank& rank) {
  return {{"rank", rank.rank},
          {"host", if_known(rank.host)},
          {"pid", rank.pid > 0 ? json(rank.pid) : json()},
          {"state", rank.state}};
}

std::string label(std::string_view name, std::string_view value) {
  std::string escaped = text::printable(value);
  for (const auto& [from, to] : {std::pair{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}) {
    escaped = text::replace_all(escaped, from, to);
  }
  return fmt::format("{}=\"{}\"", name, escaped);
}

}  // namespace

json status_json(const JobStatus& job) {
  json status = summary_of(job);
  status.update({{"restarts", if_known(job.restarts)},
                 {"changes", job.changes},
                 {"max_restarts", if_known(job.max_restarts)},
                 {"exit_code", job.exit_code ? json(*job.exit_code) : json()},
                 {"productive", job.productive},
                 {"summary", if_known(job.summary)},
                 {"checkpoint", nullptr},
                 {"waiting_for", if_known(job.awaited)},
                 {"silent_hosts", job.silent_hosts},
                 {"verdict", if_known(job.verdict)},
                 {"findings", job.findings},
                 {"stragglers", json::array()},
                 {"ranks", json::array()}});
  if (!job.checkpoints.empty()) {
    const analysis::CheckpointEvent& newest = job.checkpoints.back();
    status["checkpoint"] = {{"path", newest.path}, {"step", newest.step}};
  }
  for (const JobStatus::Rank& rank : job.ranks) {
    json& entry = status["ranks"].emplace_back(identity_of(rank));
    entry.update({{"device", if_known(rank.device)},
                  {"detail", if_known(detail_text(rank))},
                  {"collectives", if_known(rank.collectives)},
                  {"collectives_per_second", if_known(rank.rate)},
                  {"waiting_share",
                   rank.wait_statistics.slices > 0 ? json(rank.wait_statistics.median) : json()},
                  {"memory_bytes", if_known(rank.memory)},
                  {"worker_memory_bytes", if_known(rank.worker_memory)},
                  {"time_share", rank.shares()},
                  {"cpu", if_known(rank.cpu)},
                  {"gpu", if_known(rank.gpu)},
                  {"gpu_memory_bytes", if_known(rank.gpu_memory)},
                  {"last_output", if_known(rank.output)},
                  {"late_by", nullptr},
                  {"late_at", nullptr}});
    const auto late = std::ranges::find(job.stragglers, rank.rank, &analysis::Straggler::rank);
    if (late == job.stragglers.end()) continue;
    status["stragglers"].push_back(rank.rank);
    entry.update({{"late_by", late->delay}, {"late_at", if_known(site_text(late->site))}});
  }
  return status;
}

json jobs_json(const std::vector<JobStatus>& jobs) {
  json list = json::array();
  for (const JobStatus& job : jobs) list.push_back(summary_of(job));
  return {{"jobs", list}};
}

json stacks_json(const JobStatus& job, int only_rank) {
  json list = json::array();
  for (const JobStatus::Rank& rank : job.ranks) {
    if (only_rank >= 0 && rank.rank != only_rank) continue;
    json& entry = list.emplace_back(identity_of(rank));
    entry["stack"] = if_known(all_stacks_text(rank));
    entry["frames"] = frames_json(rank.snapshot ? rank.snapshot->stack : analysis::Stack{});
  }
  return {{"ranks", list}};
}

std::string metrics_text(const analysis::StatusReplies& replies) {
  const analysis::MachineStatus& machine = replies.machines.front();
  const std::string job = label("job_id", replies.info.id) + "," + label("host", machine.host);
  std::string text;
  const auto declare = [&](std::string_view name, std::string_view help) {
    text += fmt::format("# HELP accel_{0} {1}.\n# TYPE accel_{0} {2}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge");
  };
  const auto of_job = [&](std::string_view name, std::string_view help, double value) {
    declare(name, help);
    text += fmt::format("accel_{}{{{}}} {}\n", name, job, value);
  };
  const auto of_ranks = [&](std::string_view name, std::string_view help, const auto& read) {
    declare(name, help);
    for (const RankStatus& rank : machine.ranks) {
      const auto value = std::invoke(read, rank);
      if (value >= 0)
        text += fmt::format("accel_{}{{{},rank=\"{}\"}} {}\n", name, job, rank.rank, value);
    }
  };
  of_job("up", "1 until the job has ended", machine.state != "ended");
  of_job("running", "1 while the job's ranks are running", machine.state == "running");
  of_job("stuck", "1 while the job has made no progress for longer than --hang_warning",
         machine.warned);
  of_job("restarts_total", "Restarts so far", machine.restarts);
  of_job("elapsed_seconds_total", "Time since the job started", replies.seconds);
  of_job("productive_seconds_total", "Time in which the job made progress", machine.productive);
  of_job("redone_seconds_total", "Productive time whose steps a later attempt had to do again",
         machine.redone);
  of_job("idle_seconds", "Time since this machine's last progress", std::max(machine.idle, 0.0));
  const analysis::Pace pace =
      analysis::recent_pace(analysis::timings_of(machine.ranks), machine.steps);
  const auto of_training = [&](std::string_view name, std::string_view help, double value) {
    value < 0 ? declare(name, help) : of_job(name, help, value);
  };
  of_training("step", "Training steps that are finished", static_cast<double>(machine.steps.step));
  of_training("last_step", "The step at which the training will end",
              static_cast<double>(machine.steps.total));
  of_training("steps_per_second", "Recent rate of the steps", pace.steps_per_second);
  of_training("eta_seconds", "Estimated time until the last step", pace.seconds_left);
  declare("loss", "Latest loss, as the mean over this machine's ranks");
  if (pace.loss) text += fmt::format("accel_loss{{{}}} {}\n", job, *pace.loss);
  const auto add_shares = [&](std::string_view name, const std::string& labels,
                              const std::optional<analysis::TimeShares>& shares) {
    const json categories = shares;
    for (const auto& [category, share] : categories.items()) {
      text += fmt::format("accel_{}{{{},{}}} {}\n", name, labels, label("category", category),
                          share.get<double>());
    }
  };
  declare("time_ratio", "Recent share of this machine's ranks' time in each category");
  add_shares("time_ratio", job, pace.shares);
  declare("rank_time_ratio", "Recent share of the rank's time in each category");
  for (const RankStatus& rank : machine.ranks)
    add_shares("rank_time_ratio", fmt::format("{},rank=\"{}\"", job, rank.rank), rank.shares());
  declare("bottleneck_ratio", "Share of the time that this machine's bottleneck takes");
  // Communication may be a wait for another machine, whose own metrics then name the cause.
  const bool has_all_ranks = std::ssize(machine.ranks) >= machine.world_size;
  if (const auto& found = pace.bottleneck;
      found && (has_all_ranks || found->activity != analysis::Activity::communication)) {
    text += fmt::format(
        "accel_bottleneck_ratio{{{},{},{}}} {}\n", job, label("category", found->category()),
        label("at", found->hotspot ? site_text(found->hotspot->site) : ""), found->share);
  }
  of_job("findings", "Kinds of mistake that the checks have found in the training",
         static_cast<double>(machine.findings.size()));
  declare("finding", "1 for each kind of mistake that the checks have found");
  for (const analysis::Finding& finding : machine.findings)
    text += fmt::format("accel_finding{{{},{}}} 1\n", job, label("kind", finding.kind));
  of_ranks("rank_up", "1 while the rank's process is alive", [](const RankStatus& rank) {
    return static_cast<int>(rank.state != "exited" && rank.state != "failed");
  });
  of_ranks("rank_collectives_total", "Collectives that the rank has entered in this attempt",
           &RankStatus::collectives);
  of_ranks("rank_waiting_ratio", "Share of the rank's time spent in collectives",
           [](const RankStatus& rank) {
             return rank.wait_statistics.slices > 0 ? rank.wait_statistics.median : -1;
           });
  of_ranks("rank_memory_bytes", "Resident memory of the rank and its loader workers",
           &RankStatus::memory);
  of_ranks("rank_worker_memory_bytes", "Resident memory that the rank's loader workers add",
           &RankStatus::worker_memory);
  of_ranks("rank_cpu_cores", "CPU cores that the rank keeps busy", &RankStatus::cpu);
  of_ranks("rank_gpu_ratio", "Share of time for which the rank's GPU is busy", &RankStatus::gpu);
  of_ranks("rank_gpu_memory_bytes", "Memory in use on the rank's GPU", &RankStatus::gpu_memory);
  return text;
}

}  // namespace accel::render
