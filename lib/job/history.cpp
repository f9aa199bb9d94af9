#include "job/history.hpp"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "config/secrets.hpp"

namespace accel::job {
namespace {

bool has_succeeded(const Record& record) { return record.ended && record.report->exit_code == 0; }

void refuse_unless_resumable(const Directory& records, const Record& record,
                             const std::string& subject) {
  if (records.is_running(record.id)) {
    throw Error(fmt::format("{} is still running; wait for it, or run 'accel stop {}' first",
                            subject, record.id));
  }
  if (has_succeeded(record))
    throw Error(subject + " has finished, so there is nothing to resume; use 'accel launch'");
}

/// Returns the records that can be read, the oldest first.
std::vector<Record> all_records(const Directory& records) {
  std::vector<Record> all;
  for (const std::string& id : records.newest_first() | std::views::reverse) {
    try {
      if (auto record = records.read(id)) all.push_back(std::move(*record));
    } catch (const Error&) {
      continue;  // One job's damaged record must not keep another job from starting.
    }
  }
  return all;
}

/// Returns a name for the launch that stays the same when Slurm requeues its job.
std::string slurm_launch_of(const config::Options& options, const std::string& folder,
                            const Environment& environment) {
  const auto job = lookup(environment, "SLURM_JOB_ID");
  if (!job) return "";
  const std::string what = folder + '\n' + config::masked_command(options.program.command);
  return fmt::format("{}-{:x}", *job, std::hash<std::string>{}(what));
}

}  // namespace

Record find_resumable(const std::string& name, const Environment& environment) {
  const auto records = Directory::of(environment);
  const auto record = records ? records->read(name) : std::nullopt;
  if (!record) {
    const text::Strings ids = records ? records->newest_first() : text::Strings();
    throw Error(fmt::format(
        "there is no record of a job '{}' on this machine; give the id that "
        "accel printed when the job ended{}",
        text::printable(name), ids.empty() ? "" : ". Your last job was " + ids.front()));
  }
  refuse_unless_resumable(*records, *record, "job " + record->id);
  return *record;
}

config::History find_history(const config::Options& options, const std::string& folder,
                             const Environment& environment) {
  config::History history = options.history;
  history.slurm_launch = slurm_launch_of(options, folder, environment);
  const auto requeues = text::to_integer(lookup(environment, "SLURM_RESTART_COUNT").value_or(""));
  if (!history.slurm_launch.empty())
    history.requeues = static_cast<int>(std::clamp<std::int64_t>(requeues.value_or(0), 0, 1 << 30));
  const auto records = Directory::of(environment);
  text::Strings ancestors;
  if (!history.resumes.empty())
    ancestors = find_resumable(history.resumes, environment).started.earlier_jobs;
  if (!records || (history.resumes.empty() && history.requeues == 0)) return history;

  for (const Record& record : all_records(*records)) {
    const Started& started = record.started;
    const bool is_ancestor =
        record.id == history.resumes || std::ranges::count(ancestors, record.id) > 0;
    const bool has_resumed_it = std::ranges::count(started.earlier_jobs, history.resumes) > 0;
    // Another launcher of this very launch may have started a moment ago. It has taken no step yet.
    if (has_resumed_it && record.attempt >= 0) {
      refuse_unless_resumable(
          *records, record,
          fmt::format("job {}, which resumed job {},", record.id, history.resumes));
    }
    if (is_ancestor || has_resumed_it) history.earlier_jobs.push_back(record.id);
    const bool was_requeued =
        started.slurm_launch == history.slurm_launch && started.requeues < history.requeues;
    if ((is_ancestor || has_resumed_it || was_requeued) && !has_succeeded(record)) {
      for (const auto& [directory, path] : record.newest_checkpoints)
        history.checkpoints[directory] = path;
    }
  }
  return history;
}

}  // namespace accel::job
