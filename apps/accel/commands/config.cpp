// `accel config` and its subcommands, which create, show, edit and validate the config file.
#include <csignal>

#include <fmt/format.h>

#include <accel/contract.hpp>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "command.hpp"
#include "config/editor.hpp"
#include "config/files.hpp"
#include "config/keys.hpp"
#include "config/resolve.hpp"
#include "config/value.hpp"
#include "host/torch_devices.hpp"
#include "launch.hpp"
#include "render/env_report.hpp"
#include "wizard/ask.hpp"
#include "wizard/hardware.hpp"
#include "wizard/interview.hpp"

namespace accel {
namespace {

using config::Editor;
using text::Strings;

host::Host this_host() { return host::probe(contract::current_variables()); }

host::Host this_host_with_gpus() {
  host::Host host = this_host();
  host.accelerators = host::find_accelerators(host.environment);
  host::count_with_torch(host, "", kTimeToImportTorch);
  return host;
}

void refuse(const Strings& errors) {
  if (!errors.empty()) throw Error(text::join(errors, "\n"));
}

/// Plans a launch with the `loaded` settings on this machine without starting it, and adds the
/// errors and warnings that the launch would give to `loaded`.
void add_planning_problems(config::Loaded& loaded, host::Host host) {
  if (!loaded.errors.empty()) return;
  try {
    config::Options options = config::resolve(loaded, host.environment, loaded.warnings);
    options.dry_run = true;
    plan_here(options, host, loaded.warnings);
  } catch (const Error& error) {
    loaded.errors = text::split(error.what(), "\n");
  }
}

/// A change to a config file, which is read from `source` and saved to `path`. The two differ only
/// while accelerate's default file exists and accel's does not. accel's file then starts as a copy
/// of accelerate's, because accel stops reading accelerate's file once it has its own.
struct Draft {
  host::Host host;
  std::string path;
  Fd lock;  ///< Held from before the file is read until the file is saved.
  std::optional<std::string> source;  ///< Empty if the draft starts from a blank file.

  Draft(const Invocation& invocation, bool may_create)
      : host(this_host()),
        path(config::file_to_write(invocation.flags, host.environment)),
        lock(config::lock_for_editing(path, may_create)),
        source(config::file_to_read(invocation.flags, host.environment)) {
    if (source && !config::exists(*source)) source.reset();
  }

  Editor open() const { return source ? Editor(config::open_document(*source), *source) : blank(); }

  Editor blank() const { return {config::parse_document(""), path}; }

  /// Writes the file and returns the exit code. Errors in the saved settings are only warnings,
  /// because a setup may take several commands to complete.
  int save(Editor& editor) {
    // Never save a file without settings, because every launch would warn that it is empty.
    if (editor.config().entries().empty()) editor.set("compute_environment", {"LOCAL_MACHINE"});
    config::write_atomically(path, editor.bytes());
    lock.close();
    log::info(source && source != path ? fmt::format("saved {}, starting from {}", path, *source)
                                       : "saved " + path);
    config::Config flags;
    flags.set("config_file", {path}, {config::Source::flag, "--config_file"});
    config::Loaded saved = config::load(flags, host.environment);
    add_planning_problems(saved, host);
    for (const std::string& line : saved.warnings) log::warn(line);
    for (const std::string& line : saved.errors) log::warn(line);
    return 0;
  }
};

int run_wizard(const Invocation& invocation) {
  const host::Host host = this_host_with_gpus();
  Draft draft(invocation, /*may_create=*/false);
  // Release the file's lock while the user answers, which may take long. The file is locked and
  // read again after the questions.
  draft.lock.close();
  if (invocation.flags.is_on("force")) draft.source.reset();
  Editor editor = [&] {
    try {
      return draft.open();
    } catch (const Error& error) {
      throw Error(fmt::format("{}\nfix the file, or start a new one with 'accel config --force'",
                              error.what()));
    }
  }();
  wizard::Interview interview(host, draft.source ? editor.config() : config::Config(), draft.path);
  const wizard::Ending ending = wizard::ask(interview, host);
  if (ending == wizard::Ending::input_ended) {
    throw Error(
        "the input ended, so nothing was saved; to write a config file without questions, run "
        "'accel config default'");
  }
  if (!interview.accepted()) {
    log::info("nothing was saved");
    return ending == wizard::Ending::interrupted ? kExitSignalBase + SIGINT : 0;
  }
  Draft latest(invocation, /*may_create=*/true);
  if (invocation.flags.is_on("force")) latest.source.reset();
  editor = latest.open();
  interview.apply(editor);
  return latest.save(editor);
}

int write_default(const Invocation& invocation) {
  const config::Config& flags = invocation.flags;
  refuse(flags.problems());
  Draft draft(invocation, /*may_create=*/true);
  if (draft.source && !flags.is_on("force")) {
    log::info("{} exists, so nothing was written; --force writes {} anyway", *draft.source,
              draft.source == draft.path ? "it" : draft.path);
    return 0;
  }
  draft.source.reset();
  Editor editor = draft.blank();
  editor.set("mixed_precision", flags.list("mixed_precision"));
  return draft.save(editor);
}

int show(const Invocation& invocation) {
  const config::Loaded loaded = load_settings(invocation, this_host());
  for (const std::string& warning : loaded.warnings) log::warn(warning);
  fmt::print("{}", render::settings_report(loaded, invocation.flags.is_on("json")));
  refuse(loaded.errors);
  return 0;
}

int get(const Invocation& invocation) {
  const config::Setting& setting = config::setting_named(invocation.operands[0]);
  const config::Loaded loaded = load_settings(invocation, this_host());
  for (const std::string& warning : loaded.warnings) log::warn(warning);
  refuse(loaded.errors);
  const Strings items = loaded.config.list(setting);
  if (items.empty()) return kExitFailure;
  const bool may_hold_commas =
      setting.type == config::Type::list || setting.type == config::Type::variables;
  fmt::print("{}\n", text::join(items, may_hold_commas ? "\n" : ","));
  return 0;
}

int set(const Invocation& invocation) {
  const config::Setting& setting = config::setting_named(invocation.operands[0]);
  const Strings raw{invocation.operands[1]};
  const auto items = config::parse_value(setting, raw);
  if (!items) {
    const config::Origin origin{config::Source::flag, std::string(setting.key)};
    throw Error(config::Entry{setting, raw, origin, false}.problem());
  }
  Draft draft(invocation, /*may_create=*/true);
  Editor editor = draft.open();
  editor.set(setting, *items);
  return draft.save(editor);
}

/// Returns a draft of the config file, and throws if that file does not exist.
Draft existing_draft(const Invocation& invocation) {
  Draft draft(invocation, /*may_create=*/false);
  if (!draft.source)
    throw Error(draft.path + ": there is no such config file; 'accel config' makes one");
  return draft;
}

int unset(const Invocation& invocation) {
  const config::Setting& setting = config::setting_named(invocation.operands[0]);
  Draft draft = existing_draft(invocation);
  Editor editor = draft.open();
  editor.unset(setting);
  return draft.save(editor);
}

int update(const Invocation& invocation) {
  Draft draft = existing_draft(invocation);
  Editor editor = draft.open();
  const Strings changes = editor.migrate();
  for (const std::string& change : changes) log::info(change);
  if (!changes.empty()) return draft.save(editor);
  log::info(*draft.source + " is up to date");
  return 0;
}

int validate(const Invocation& invocation) {
  const host::Host host = this_host();
  config::Loaded loaded = load_settings(invocation, host);
  add_planning_problems(loaded, host);
  for (const std::string& warning : loaded.warnings) log::warn(warning);
  refuse(loaded.errors);
  log::info(loaded.file ? *loaded.file + " is valid"
                        : "there is no config file; the defaults apply");
  return 0;
}

}  // namespace

std::vector<Subcommand> config_commands() {
  return {
      {.name = "config",
       .summary = "Set up the config file by answering questions",
       .examples = {"accel config", "accel config --config_file cluster.yaml"},
       .flags = {"config_file", "force"},
       .run = run_wizard},
      {.name = "config default",
       .summary = "Write a default config file, without asking questions",
       .examples = {"accel config default --mixed_precision bf16"},
       .flags = {"config_file", "force", "mixed_precision", "quiet"},
       .run = write_default},
      {.name = "config show",
       .summary = "Print the current settings, and where each value comes from",
       .examples = {"accel config show", "accel config show --num_processes 4 --json"},
       .flags = {"config_file", "json", "strict"},
       .takes_settings = true,
       .run = show},
      {.name = "config get",
       .operands = "KEY",
       .summary = "Print one setting's value",
       .examples = {"accel config get num_processes"},
       .flags = {"config_file", "strict"},
       .takes_settings = true,
       .run = get},
      {.name = "config set",
       .operands = "KEY VALUE",
       .summary = "Change one setting in the config file",
       .examples = {"accel config set mixed_precision bf16",
                    "accel config set env NCCL_DEBUG=INFO"},
       .flags = {"config_file", "quiet"},
       .run = set},
      {.name = "config unset",
       .operands = "KEY",
       .summary = "Remove one setting from the config file",
       .examples = {"accel config unset gpu_ids"},
       .flags = {"config_file", "quiet"},
       .run = unset},
      {.name = "config update",
       .summary = "Update old or mistyped keys and values in the config file",
       .examples = {"accel config update --config_file old.yaml"},
       .flags = {"config_file", "quiet"},
       .run = update},
      {.name = "config validate",
       .summary = "Check the config file, and exit with code 2 if it has errors",
       .examples = {"accel config validate --strict --config_file cluster.yaml"},
       .flags = {"config_file", "strict", "quiet"},
       .takes_settings = true,
       .run = validate},
  };
}

}  // namespace accel
