#include "wizard/questions.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "config/value.hpp"
#include "config/yaml/document.hpp"
#include "wizard/hardware.hpp"

namespace accel::wizard {
namespace {

using Options = std::vector<Option>;
using Test = std::function<bool(const QuestionContext&)>;

/// The answer for one process on the CPU. It stands for two settings: `distributed_type: NO` and
/// `use_cpu: true`.
constexpr std::string_view kOneCpuProcess = "CPU";
/// The answer that writes no setting, so that each launch decides from the hardware that it finds.
constexpr std::string_view kByHardware = "auto";

bool offers(const Options& options, std::string_view value) {
  return std::ranges::find(options, value, &Option::value) != options.end();
}

Test when(config::Key key, std::string_view value) {
  return [=](const QuestionContext& context) {
    return context.answers.given(key) && context.answers.text(key) == value;
  };
}

auto always(Options options) {
  return [options = std::move(options)](const QuestionContext&) { return options; };
}

std::string type(const QuestionContext& context) {
  return context.answers.text("distributed_type");
}
int machines(const QuestionContext& context) { return context.answers.integer("num_machines"); }
bool on_several_machines(const QuestionContext& context) { return machines(context) > 1; }
bool on_gpus(const QuestionContext& context) {
  return !context.answers.is_on("use_cpu") && type(context) != "XLA";
}
bool is_distributed(const QuestionContext& context) { return type(context) != "NO"; }
bool may_span_machines(const QuestionContext& context) {
  return is_distributed(context) && type(context) != "XLA";
}

bool needs_no_count(const QuestionContext& context) {
  return type(context).empty() || type(context) == "XLA";
}

bool has_inline_deepspeed(const QuestionContext& context) {
  return type(context) == "DEEPSPEED" && !context.answers.given("deepspeed_config_file");
}

std::string earlier_kind(const QuestionContext& context) {
  std::string kind = context.before.text("distributed_type");
  if (!kind.empty() && kind != "NO") return kind;
  if (!context.before.is_on("use_cpu")) return kind.empty() ? std::string(kByHardware) : kind;
  const bool several = kind.empty() && context.before.integer("num_processes") > 1;
  return several ? "MULTI_CPU" : std::string(kOneCpuProcess);
}

/// Returns the kinds of job to offer. GPUs are offered even on a machine without any, because
/// configs are often made on a login node.
Options kinds(const QuestionContext& context) {
  Options options{{std::string(kOneCpuProcess), "One process on the CPU"},
                  {"MULTI_CPU", "Several processes on the CPU"},
                  {"NO", "One GPU"},
                  {"MULTI_GPU", "Several GPUs, each with the whole model (DDP)"},
                  {"FSDP", "Several GPUs, with the model sharded by FSDP"},
                  {"DEEPSPEED", "GPUs, with DeepSpeed ZeRO"},
                  {"XLA", "TPU or another XLA device"},
                  {std::string(kByHardware), "Every GPU that each launch finds, or else the CPU"}};
  const host::Vendor* vendor = context.host.accelerators.vendor;
  if (vendor && !offers(options, vendor->distributed_type)) {
    options.push_back(
        {std::string(vendor->distributed_type), fmt::format("Several {}s", vendor->label)});
  }
  return options;
}

std::string check_machine_rank(const QuestionContext& context) {
  if (context.answers.integer("machine_rank") < machines(context)) return {};
  return fmt::format("{} machines are numbered 0 to {}", machines(context), machines(context) - 1);
}

std::string check_port(const QuestionContext& context) {
  if (context.answers.integer("main_process_port") > 0) return {};
  return "the other machines must know the port, so it cannot be 0";
}

std::string check_gpu_ids(const QuestionContext& context) {
  const auto& gpus = context.host.accelerators.gpus;
  if (!gpus || gpus->empty()) return {};
  for (const std::string& id : context.answers.list("gpu_ids")) {
    if (id == "all" || id.starts_with("MIG-") || host::find_gpu(context.host.accelerators, id))
      continue;
    return fmt::format("there is no GPU {}; this machine has {}, numbered from 0", id,
                       text::count(std::ssize(*gpus), "GPU"));
  }
  return {};
}

std::string suggest_processes(const QuestionContext& context) {
  const auto same = [&](config::Key key) {
    return context.before.text(key) == context.answers.text(key);
  };
  if (context.before.given("num_processes") && same("distributed_type") && same("num_machines") &&
      same("gpu_ids")) {
    return context.before.text("num_processes");
  }
  if (needs_no_count(context)) return {};
  const int each = on_gpus(context)
                       ? device_count(context.host, context.answers.list("gpu_ids")).value_or(0)
                       : 2;
  return each > 0 ? std::to_string(each * machines(context)) : "";
}

std::string check_processes(const QuestionContext& context) {
  const int total = context.answers.integer("num_processes");
  if (total % machines(context) != 0) {
    return fmt::format("{} cannot be divided evenly over {} machines",
                       text::count(total, "process"), machines(context));
  }
  const int devices = device_count(context.host, context.answers.list("gpu_ids")).value_or(0);
  const int each = total / machines(context);
  if (!on_gpus(context) || devices == 0 || each <= devices || context.before.is_on("oversubscribe"))
    return {};
  return fmt::format("that is {} on this machine, which has {} to use",
                     text::count(each, "process"), text::count(devices, "GPU"));
}

std::string suggest_strategy(const QuestionContext& context) {
  // If the file has no fsdp_sharding_strategy, suggest fsdp_reshard_after_forward unless that is a
  // boolean, as for FSDP 2. accelerate's wizard writes FSDP 1's sharding strategy under that key.
  const std::string other = context.before.text("fsdp_reshard_after_forward");
  return context.before.given("fsdp_sharding_strategy") || config::parse_boolean(other)
             ? context.before.text("fsdp_sharding_strategy")
             : other;
}

std::string check_file(const QuestionContext& context) {
  const std::string path = context.answers.text("deepspeed_config_file");
  const host::FileKind kind = context.host.file_kind(path);
  if (kind != host::FileKind::missing && kind != host::FileKind::folder) return {};
  return fmt::format("there is no file '{}'", config::excerpt(path));
}

Options precisions(const QuestionContext& context) {
  Options options{{"no", "No, all in fp32"}};
  const auto gpus = gpus_in_use(context.host, context.answers.list("gpu_ids"));
  // A precision is offered unless a GPU is known to be too old for it.
  const auto all_reach = [&](int capability) {
    return std::ranges::all_of(gpus, [&](const host::Gpu& gpu) {
      return gpu.compute_major == 0 || gpu.compute_major * 10 + gpu.compute_minor >= capability;
    });
  };
  if (!on_gpus(context) || all_reach(80)) options.push_back({"bf16", "bf16"});
  if (on_gpus(context)) options.push_back({"fp16", "fp16, with loss scaling"});
  if (on_gpus(context) && all_reach(89)) {
    options.push_back({"fp8", "fp8, with torchao or Transformer Engine"});
  }
  return options;
}

Options compilers(const QuestionContext& context) {
  Options options{{"NO", "No"},
                  {"INDUCTOR", "Yes, with Inductor"},
                  {"AOT_EAGER", "Only trace it, to debug (aot_eager)"}};
  if (on_gpus(context)) options.push_back({"CUDAGRAPHS", "Only capture CUDA graphs"});
  return options;
}

Options options_from_table(const config::Setting& setting) {
  if (setting.type == config::Type::toggle || setting.type == config::Type::boolean) {
    return {{"false", "No"}, {"true", "Yes"}};
  }
  Options options;
  if (setting.type != config::Type::choice) return options;
  for (const std::string& choice : setting.choice_list()) options.push_back({choice, choice});
  return options;
}

std::vector<Question> make_questions() {
  const Test fsdp = when("distributed_type", "FSDP");
  const Test zero3 = when("zero_stage", "3");
  return {
      {.key = "distributed_type",
       .options = kinds,
       .suggest = earlier_kind,
       .keeps_rare_values = true},
      {.key = "num_machines", .applies = may_span_machines},
      {.key = "machine_rank", .applies = on_several_machines, .check = check_machine_rank},
      {.key = "main_process_ip", .applies = on_several_machines},
      {.key = "main_process_port",
       .applies = on_several_machines,
       .check = check_port,
       .usual = "29500"},
      {.key = "gpu_ids",
       .applies =
           [](const QuestionContext& context) {
             return on_gpus(context) && (device_count(context.host, {"all"}) != 1 ||
                                         context.before.text("gpu_ids") != "all");
           },
       .check = check_gpu_ids},
      {.key = "num_processes",
       .applies =
           [](const QuestionContext& context) {
             return is_distributed(context) && !needs_no_count(context);
           },
       .suggest = suggest_processes,
       .check = check_processes},
      {.key = "num_processes",
       .applies = needs_no_count,
       .suggest = suggest_processes,
       .check = check_processes,
       .optional = true},

      // Options that are numbers are listed so that the value 1 is option 1, and so on, because in
      // plain text prompts the user picks an option by typing its position.
      {.key = "fsdp_version",
       .applies = fsdp,
       .options = always({{"1", "FSDP 1"}, {"2", "FSDP 2"}}),
       .suggest =
           [](const QuestionContext& context) {
             const bool had_fsdp = context.before.text("distributed_type") == "FSDP";
             return had_fsdp ? context.before.text("fsdp_version") : "2";
           }},
      {.key = "fsdp_sharding_strategy",
       .applies = when("fsdp_version", "1"),
       .suggest = suggest_strategy},
      {.key = "fsdp_reshard_after_forward",
       .applies = when("fsdp_version", "2"),
       .options =
           always({{"true", "Yes, to save memory"}, {"false", "No, to save communication"}})},
      {.key = "fsdp_auto_wrap_policy",
       .applies = fsdp,
       .options = always({{"TRANSFORMER_BASED_WRAP", "Each transformer layer by itself"},
                          {"SIZE_BASED_WRAP", "By their number of parameters"},
                          {"NO_WRAP", "The whole model as one unit"}})},
      {.key = "fsdp_transformer_layer_cls_to_wrap",
       .applies = when("fsdp_auto_wrap_policy", "TRANSFORMER_BASED_WRAP"),
       .optional = true},
      {.key = "fsdp_min_num_params", .applies = when("fsdp_auto_wrap_policy", "SIZE_BASED_WRAP")},
      {.key = "fsdp_state_dict_type",
       .applies = fsdp,
       .options = always({{"SHARDED_STATE_DICT", "Each rank saves its shard"},
                          {"FULL_STATE_DICT", "Gathered whole on one rank"}}),
       .keeps_rare_values = true},
      {.key = "fsdp_offload_params", .applies = fsdp},
      {.key = "fsdp_activation_checkpointing", .applies = fsdp},

      {.key = "deepspeed_config_file",
       .applies = when("distributed_type", "DEEPSPEED"),
       .check = check_file,
       .optional = true},
      {.key = "zero_stage",
       .applies = has_inline_deepspeed,
       .options = always({{"1", "Stage 1: shard optimizer state"},
                          {"2", "Stage 2: also shard gradients"},
                          {"3", "Stage 3: also shard parameters"},
                          {"0", "Stage 0: shard nothing"}}),
       .usual = "2"},
      {.key = "offload_optimizer_device",
       .applies =
           [](const QuestionContext& context) { return context.answers.integer("zero_stage") > 0; },
       .options =
           [zero3](const QuestionContext& context) {
             Options options{{"none", "none"}, {"cpu", "cpu"}};
             if (zero3(context)) options.push_back({"nvme", "nvme"});
             return options;
           }},
      {.key = "offload_optimizer_nvme_path", .applies = when("offload_optimizer_device", "nvme")},
      {.key = "offload_param_device", .applies = zero3},
      {.key = "offload_param_nvme_path", .applies = when("offload_param_device", "nvme")},
      {.key = "zero3_init_flag",
       .applies =
           [zero3](const QuestionContext& context) {
             return zero3(context) || context.answers.given("deepspeed_config_file");
           }},
      {.key = "zero3_save_16bit_model", .applies = zero3},
      {.key = "gradient_accumulation_steps", .applies = has_inline_deepspeed, .optional = true},
      {.key = "gradient_clipping", .applies = has_inline_deepspeed, .optional = true},

      {.key = "main_training_function", .applies = when("distributed_type", "XLA")},
      // Skip the precision if DeepSpeed's own file is used: that file decides it, and accelerate
      // rejects a second value.
      {.key = "mixed_precision",
       .applies =
           [](const QuestionContext& context) {
             return !context.answers.given("deepspeed_config_file");
           },
       .options = precisions},
      {.key = "downcast_bf16",
       .applies =
           [](const QuestionContext& context) {
             return type(context) == "XLA" && context.answers.text("mixed_precision") == "bf16";
           }},
      {.key = "dynamo_backend",
       .applies = [](const QuestionContext& context) { return type(context) != "XLA"; },
       .options = compilers,
       .keeps_rare_values = true},
      {.key = "dynamo_mode", .applies = when("dynamo_backend", "INDUCTOR")},
      {.key = "preload",
       .applies = [](const QuestionContext& context) { return type(context) != "XLA"; }},
  };
}

}  // namespace

std::span<const Question> questions() {
  static const std::vector<Question> all = make_questions();
  return all;
}

Prompt prompt_for(const Question& question, const QuestionContext& context) {
  const config::Setting& setting = *question.key;
  Prompt prompt{
      .heading = std::string(config::sections()[static_cast<int>(setting.section)].title),
      .question = std::string(setting.question),
      .options = question.options ? question.options(context) : options_from_table(setting),
      .suggestion = context.before.text(question.key),
      .optional = question.optional};
  if (!context.before.given(question.key) && !question.usual.empty()) {
    prompt.suggestion = question.usual;
  }
  if (question.suggest) prompt.suggestion = question.suggest(context);
  if (!prompt.options.empty()) {
    if (question.keeps_rare_values && !prompt.suggestion.empty() &&
        !offers(prompt.options, prompt.suggestion)) {
      prompt.options.push_back({prompt.suggestion, prompt.suggestion + ", as before"});
    }
    if (!offers(prompt.options, prompt.suggestion)) prompt.suggestion = prompt.options[0].value;
  } else if (setting.type == config::Type::names) {
    prompt.hint = "names, with commas between them";
  } else if (setting.type != config::Type::text && setting.type != config::Type::path) {
    prompt.hint = config::allowed_values(setting);
  }
  return prompt;
}

std::string record(const Question& question, const std::string& text, config::Config& answers) {
  const config::Origin origin{config::Source::flag, "answer"};
  const config::Setting& setting = *question.key;
  if (question.key == "distributed_type") {
    if (text == kByHardware) return {};
    const bool one_on_cpu = text == kOneCpuProcess;
    answers.set(question.key, {one_on_cpu ? "NO" : text}, origin);
    answers.set("use_cpu", {one_on_cpu || text == "MULTI_CPU" ? "true" : "false"}, origin);
    if (one_on_cpu || text == "NO") answers.set("num_processes", {"1"}, origin);
  } else if (text.empty()) {
    if (!question.optional) return "an answer is needed: " + config::allowed_values(setting);
  } else if (config::parse_value(setting, {text}) && text::is_utf8(text)) {
    answers.set(question.key, {text}, origin);
  } else {
    return fmt::format("'{}' is not {}", config::excerpt(text), config::allowed_values(setting));
  }
  return {};
}

}  // namespace accel::wizard
