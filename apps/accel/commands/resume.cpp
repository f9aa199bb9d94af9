// `accel resume`: launches a job that has ended again, so that it continues from its checkpoint.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include <fmt/format.h>

#include <accel/contract.hpp>

#include "command.hpp"
#include "command_line/command_line.hpp"
#include "job/history.hpp"

namespace accel {
namespace {

/// Returns how the job was launched. Of several machines' launches, this machine's is preferred,
/// because the flags may say which machine it is.
job::Started launch_of(const job::Record& record, const std::string& host) {
  const job::Started launch = std::ranges::max(record.launches, {}, [&](const job::Started& each) {
    return std::pair(!each.program.empty(), each.host == host);
  });
  const std::string words = text::join(launch.flags, " ") + text::join(launch.program, " ");
  // The record masks secrets, and replaces bytes that are not UTF-8.
  if (launch.program.empty() || text::contains(words, "***") || text::contains(words, "\uFFFD")) {
    throw Error(fmt::format(
        "the record of job {0} does not have its exact command, for example because accel masked a "
        "secret in it; repeat the launch yourself, and add --resume {0} to accel's flags",
        record.id));
  }
  return launch;
}

bool sets_rank_count(const std::string& flag) {
  return flag.starts_with("--num_processes=") || flag.starts_with("--nproc_per_node=");
}

int resume(const Invocation& invocation) {
  const host::Host host = host::probe(contract::current_variables());
  const job::Record record = job::find_resumable(invocation.operands.front(), host.environment);
  const job::Started launch = launch_of(record, host.name);
  if (chdir(launch.directory.c_str()) != 0) {
    throw_errno(fmt::format("cannot enter {}, where job {} ran", text::printable(launch.directory),
                            record.id));
  }
  setenv("PWD", launch.directory.c_str(), 1);

  text::Strings words = launch.flags;
  if (std::ranges::any_of(invocation.flag_words, sets_rank_count))
    std::erase_if(words, sets_rank_count);
  words.insert(words.begin(), "launch");
  words.insert(words.end(), invocation.flag_words.begin(), invocation.flag_words.end());
  words.insert(words.end(), {"--resume=" + record.id, "--"});
  words.insert(words.end(), launch.program.begin(), launch.program.end());
  return run_command_line(words);
}

}  // namespace

Subcommand resume_command() {
  return {.name = "resume",
          .operands = "JOB",
          .summary = "Continue a job that was stopped or failed, from its newest checkpoint",
          .examples = {"accel resume 7f3a90c2", "accel resume 7f3a90c2 --num_processes 4"},
          .flags = {"config_file", "dry_run", "json", "quiet", "verbose", "strict"},
          .takes_settings = true,
          .run = resume};
}

}  // namespace accel
