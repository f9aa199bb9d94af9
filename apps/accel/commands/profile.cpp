// `accel profile`, which prints a running job's hottest lines and writes a trace of its ranks.
#include <algorithm>
#include <csignal>
#include <filesystem>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "command.hpp"
#include "profile/collector.hpp"
#include "profile/trace_file.hpp"
#include "render/evidence.hpp"
#include "render/profile_text.hpp"

namespace accel {
namespace {

volatile std::sig_atomic_t has_had_ctrl_c = 0;

/// Makes the first Ctrl-C end the profile early. The second one ends the command, as usual.
void catch_one_ctrl_c() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == SIG_IGN) return;
  action.sa_handler = [](int) { has_had_ctrl_c = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
}

std::vector<int> ranks_to_profile(const config::Config& flags) {
  constexpr std::size_t kMostRanks = 256;  // More might not fit into a request.
  std::set<int> ranks;
  for (const config::Entry& entry : flags.entries()) {
    if (entry.setting != config::Key("ranks")) continue;
    if (!entry.valid) throw Error(entry.problem());
    for (const std::string& item : entry.items) ranks.insert(std::stoi(item));
  }
  if (ranks.size() > kMostRanks) {
    throw Error(fmt::format("--rank takes at most {} ranks; leave it out to profile all ranks",
                            kMostRanks));
  }
  return {ranks.begin(), ranks.end()};
}

/// Returns a name for the job's trace that no file in the working directory has.
std::string free_trace_name(const std::string& job_id) {
  std::string name = fmt::format("profile-{}.json", job_id);
  std::error_code ignored;
  for (int number = 2; std::filesystem::exists(name, ignored); ++number)
    name = fmt::format("profile-{}-{}.json", job_id, number);
  return name;
}

/// Warns of the ranks whose machines did not send the whole profile.
void warn_if_cut_short(const analysis::Profile& profile) {
  std::vector<int> ranks;
  for (const auto& [number, rank] : profile.ranks()) {
    if (!rank.is_complete) ranks.push_back(number);
  }
  if (ranks.empty()) return;
  log::warn("the profile of {} was cut short: the job has ended, restarted or stopped answering",
            render::name_ranks(ranks));
}

int profile_job(const Invocation& invocation) {
  const config::Config& flags = invocation.flags;
  if (!flags.problems().empty()) throw Error(text::join(flags.problems(), "\n"));
  const double seconds = flags.number("seconds");
  if (seconds <= 0) throw Error("--seconds must be more than 0");
  const std::vector<int> ranks = ranks_to_profile(flags);
  const RunningJob job =
      RunningJob::require_running(invocation.operands.empty() ? "" : invocation.operands[0]);
  const auto trace_file = [&] {
    const std::string given = flags.text("output");
    return TraceFile(given.empty() ? free_trace_name(job.id()) : given, flags.is_on("force"));
  };
  const TraceFile checked_file = trace_file();

  ProfileCollector collector(job, ranks, seconds);
  catch_one_ctrl_c();
  log::info("profiling job {} for {:g} s", job.id(), seconds);
  const analysis::Profile profile = collector.collect([] { return has_had_ctrl_c != 0; });
  warn_if_cut_short(profile);
  const std::string notes = text::join(render::profile_notes(profile), "\n");
  if (!profile.has_samples()) throw Error(notes, kExitFailure);

  // A reader of the output that has gone, such as `head`, must not cost the user the trace.
  std::signal(SIGPIPE, SIG_IGN);
  std::fputs(fmt::format("{}\n{}\n", render::hot_lines_text(profile), notes).c_str(), stdout);
  std::fflush(stdout);
  // Another profile may have taken the default name while this one waited.
  const std::string path = (flags.given("output") ? checked_file : trace_file()).write(profile);
  log::info("wrote {}; open it at https://ui.perfetto.dev", path);
  return has_had_ctrl_c != 0 ? kExitSignalBase + SIGINT : 0;
}

}  // namespace

Subcommand profile_command() {
  return {.name = "profile",
          .operands = "[JOB]",
          .summary = "Print a running job's hottest lines, and write a trace for Perfetto",
          .examples = {"accel profile", "accel profile --seconds 20 --rank 0,3 --output slow.json"},
          .flags = {"ranks", "seconds", "output", "force"},
          .run = profile_job};
}

}  // namespace accel
