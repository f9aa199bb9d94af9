// Hands accelerate's other subcommands, such as estimate-memory, over to accelerate itself, so that
// they keep working under `alias accelerate=accel`.
#include <unistd.h>

#include <algorithm>

#include <accel/contract.hpp>

#include "base/os/error.hpp"
#include "command.hpp"
#include "host/programs.hpp"

namespace accel {
namespace {

int hand_over(const Invocation& invocation) {
  const host::Host host = host::probe(contract::current_variables());
  const auto python = host::find_python(host, load_settings({}, host).config.text("python"));
  if (!python) {
    throw Error("'" + invocation.operands.front() +
                    "' is accelerate's own command, and there is no Python to run it; activate an "
                    "environment, and 'pip install accelerate' there",
                kExitNotFound);
  }
  text::Strings words{*python, host::python_file(host, "hand_over.py")};
  words.insert(words.end(), invocation.operands.begin(), invocation.operands.end());
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  execv(argv[0], argv.data());
  throw Error("cannot run '" + *python + "': " + errno_text(), kExitNotExecutable);
}

}  // namespace

std::vector<Subcommand> accelerates_commands() {
  const auto command = [](std::string_view name, std::string_view summary) {
    return Subcommand{.name = name,
                      .operands = "[ARGUMENTS...]",
                      .summary = summary,
                      .run = hand_over,
                      .verbatim = true};
  };
  return {command("estimate-memory",
                  "Estimate the memory that a model needs (runs accelerate's command)"),
          command("merge-weights", "Merge a sharded FSDP checkpoint (runs accelerate's command)"),
          command("to-fsdp2", "Convert a config file to FSDP 2 (runs accelerate's command)"),
          command("tpu-config", "Run setup commands on a TPU pod (runs accelerate's command)")};
}

}  // namespace accel
