// Tests how config files are read: values, old spellings, typos, syntax errors and limits.
#include <array>
#include <map>
#include <set>

#include <fmt/format.h>

#include "config/keys.hpp"
#include "config/load.hpp"
#include "config/secrets.hpp"
#include "config/value.hpp"
#include "support/catch.hpp"

namespace accel::config {
namespace {

using namespace std::string_literals;
using text::Strings;
using Values = std::map<std::string, std::string>;

Loaded read(std::string_view bytes, bool strict = false) {
  return read_document(parse_document(bytes), "a.yaml", strict);
}

Strings errors(std::string_view bytes) {
  const Loaded reading = read(bytes);
  Strings all = reading.errors;
  for (const std::string& problem : reading.config.problems()) all.push_back(problem);
  return all;
}

/// Returns the settings of a file, and checks that reading it gives no warning or error.
Values values(std::string_view bytes) {
  const Loaded reading = read(bytes);
  CAPTURE(errors(bytes), reading.warnings);
  CHECK(errors(bytes).empty());
  CHECK(reading.warnings.empty());
  Values found;
  for (const Entry& entry : reading.config.entries()) {
    found[std::string(entry.setting->key)] = entry.text();
  }
  return found;
}

std::string only(const Strings& lines) {
  INFO(text::join(lines, "\n"));
  REQUIRE(lines.size() == 1);
  return lines[0];
}

std::string repeated(std::string_view piece, int times) {
  std::string whole;
  while (times-- > 0) whole += piece;
  return whole;
}

/// Returns the bytes of `units` in this machine's byte order.
std::string utf16(std::u16string_view units) {
  return {reinterpret_cast<const char*>(units.data()), 2 * units.size()};
}

TEST_CASE("the table's keys are unique, reachable from a file, and have valid defaults") {
  std::set<std::string_view> keys;
  for (const Setting& row : settings()) {
    INFO(row.key);
    CHECK(keys.insert(row.key).second);
    if (!row.default_value.empty()) CHECK(parse_value(row, {std::string(row.default_value)}));
    if (!row.in_file()) continue;
    CHECK(setting_in(row.block(), row.name_in_file()) == &row);
    CHECK(&setting_named(row.key) == &row);
    CHECK(&setting_named(row.path()) == &row);
  }
}

template <typename KeyType, const char* kLiteral>
concept Compiles = requires { typename std::bool_constant<(KeyType(kLiteral), true)>; };

TEST_CASE("a mistyped key, or one read as another type, does not compile") {
  static constexpr char kRight[] = "num_processes";
  static constexpr char kMistyped[] = "num_proceses";
  STATIC_CHECK(Compiles<Key, kRight>);
  STATIC_CHECK_FALSE(Compiles<Key, kMistyped>);
  STATIC_CHECK(Compiles<KeyOf<Type::integer>, kRight>);
  STATIC_CHECK_FALSE(Compiles<KeyOf<Type::toggle, Type::boolean>, kRight>);
  CHECK(Key("num_processes") == *find_setting(kRight));
}

TEST_CASE("torchrun's dialect survives a merge from either side") {
  Config torchrun;
  torchrun.dialect = Dialect::torchrun;
  Config plain;
  torchrun.merge(plain);
  plain.merge(torchrun);
  CHECK(plain.dialect == Dialect::torchrun);
}

TEST_CASE("a value is converted by its key's type, and old forms are migrated") {
  const std::vector<std::array<std::string, 3>> cases{
      {"distributed_type: NO", "distributed_type", "NO"},
      {"distributed_type: false", "distributed_type", "NO"},
      {"distributed_type: multi-gpu", "distributed_type", "MULTI_GPU"},
      {"distributed_type: MPS", "distributed_type", "NO"},
      {"mixed_precision: no", "mixed_precision", "no"},
      {"mixed_precision: BF16", "mixed_precision", "bf16"},
      {"mixed_precision: ‘bf16’", "mixed_precision", "bf16"},
      {"Mixed-Precision: fp16", "mixed_precision", "fp16"},
      {"downcast_bf16: 'no'", "downcast_bf16", "false"},
      {"use_cpu: Yes", "use_cpu", "true"},
      {"num_processes: '2'", "num_processes", "2"},
      {"num_processes: 2.0", "num_processes", "2"},
      {"main_process_port: 29_500", "main_process_port", "29500"},
      {"gpu_ids: 1", "gpu_ids", "1"},
      {"gpu_ids: 2,3", "gpu_ids", "2,3"},
      {"gpu_ids: [0,1]", "gpu_ids", "0,1"},
      {"gpu_ids:\n- 0\n- 1", "gpu_ids", "0,1"},
      {"gpu_ids: '[all]'", "gpu_ids", "all"},
      {"fp16: true", "mixed_precision", "fp16"},
      {"fp16: true\nmixed_precision: bf16", "mixed_precision", "bf16"},
      {"dynamo_backend: NO", "dynamo_backend", "NO"},
      {"dynamo_config: {backend: inductor}", "dynamo_backend", "INDUCTOR"},
      {"fsdp_config: {version: 2}", "fsdp_version", "2"},
      {"fsdp_config: {min_num_params: 1e8}", "fsdp_min_num_params", "100000000"},
      {"fsdp_config: {fsdp_sharding_strategy: 1}", "fsdp_sharding_strategy", "FULL_SHARD"},
      {"fsdp_config: {fsdp_backward_prefetch_policy: BACKWARD_PRE}", "fsdp_backward_prefetch",
       "BACKWARD_PRE"},
      {"fp8_config: {backend: te}", "fp8_backend", "TE"},
      {"fp8_config: {fp8_backend: te}", "fp8_backend", "TE"},
      {"fp8_config: {amax_history_length: 16}", "fp8_amax_history_len", "16"},
      {"fp8_config:\n  override_linear_precision: (False, False, True)",
       "fp8_override_linear_precision", "false,false,true"},
      {"fp8_config:\n  override_linear_precision: !!python/tuple\n  - false\n  - true\n  - false",
       "fp8_override_linear_precision", "false,true,false"},
      {"tp_config: {tp_size: 2}", "parallelism_config_tp_size", "2"},
      {"tpu_cluster: true", "tpu_use_cluster", "true"},
      {"deepspeed_config: {gradient_accumulation_steps: auto}", "gradient_accumulation_steps",
       "auto"},
      {"env:\n  B: 1\n  A: 'x=y'\n  EMPTY: ''\n  TRAVELS:", "env", "B=1,A=x=y,EMPTY=,TRAVELS"},
      {"env: [A=1, B]", "env", "A=1,B"},
      {"ipex_config: {ipex: true}\ncommand_file: null\nrole: x", "role", "x"},
  };
  for (const auto& [file, key, value] : cases) {
    INFO(file);
    CHECK(values(file) == Values{{key, value}});
  }
}

TEST_CASE("null, empty blocks and accelerate's stand-ins for no value set nothing") {
  CHECK(values("gpu_ids: null\nrole: ~\nlog_dir:\nmain_process_ip: ''\nmain_process_port: None\n"
               "num_processes: -1\nfsdp_config: {}\ndeepspeed_config: null\ntpu_env: []\nenv:\n")
            .empty());
}

TEST_CASE("a file as people save it gives the clean file's result") {
  const std::string clean = "log_dir: café\nfsdp_config:\n  fsdp_version: 2\n";
  const Values expected{{"log_dir", "café"}, {"fsdp_version", "2"}};
  for (const std::string& file : {
           "\xEF\xBB\xBF" + clean,
           text::replace_all(clean, "\n", "\r\n"),
           text::replace_all(clean, ": ", " :\t"),
           "    " + text::replace_all(clean, "\n", " \n    "),
           "# caf\xE9 in Latin-1\n---\n" + clean + "...\n",
           utf16(u"\uFEFFlog_dir: café\r\nfsdp_config:\r\n  fsdp_version: 2\r\n"),
           "{\n\t\"log_dir\":\"caf\\u00e9\",\n\t\"fsdp_config\": {\"fsdp_version\": 2},\n}"s,
       }) {
    INFO(file);
    CHECK(values(file) == expected);
  }
  CHECK(values("\xFF\xFEr\0o\0l\0e\0:\0 \0\xE9\0"s) == Values{{"role", "é"}});
  CHECK(values("\xFE\xFF\0r\0o\0l\0e\0:\0 \0\xE9"s) == Values{{"role", "é"}});
  CHECK(values("role: 'a\u00A0b'  # c\u00A0d\n") == Values{{"role", "a\u00A0b"}});
}

TEST_CASE("anchors, aliases and merges are expanded") {
  const Loaded reading = read(
      "base: &base {fsdp_version: 1, fsdp_offload_params: true}\nnum_machines: &n 2\n"
      "num_processes: *n\nfsdp_config:\n  <<: *base\n  fsdp_version: 2\n");
  CHECK_CONTAINS(only(reading.warnings), "unknown key 'base'");
  CHECK(reading.config.integer("num_processes") == 2);
  CHECK(reading.config.integer("fsdp_version") == 2);
  CHECK(reading.config.is_on("fsdp_offload_params"));
}

TEST_CASE("entries come in the file's order, each with its line") {
  const Config config =
      read("# note\ndeepspeed_config:\n  zero_stage: 2\n  gradient_clipping: 1\ndebug: no").config;
  Strings seen;
  for (const Entry& entry : config.entries()) seen.push_back(config.cite(entry.setting));
  CHECK(seen == Strings{"zero_stage: 2 (a.yaml:3)", "gradient_clipping: 1.0 (a.yaml:4)",
                        "debug: false (a.yaml:5)"});
}

TEST_CASE("what is doubtful draws one warning") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"main_training_port: 1",
       "a.yaml:1: unknown key 'main_training_port' is ignored; did you mean 'main_process_port'?"},
      {"zero_stage: 2", "it belongs under 'deepspeed_config'"},
      {"fsdp_config:\n  num_processes: 2",
       "a.yaml:2: unknown key 'num_processes' is ignored; it belongs at the top"},
      {"fsdp_config:\n  fsdp_verison: 2", "'fsdp_verison' is read as 'fsdp_version'"},
      {"fsdp_confg:\n  fsdp_version: 2", "'fsdp_confg' is read as 'fsdp_config'"},
      {"nnodes: 2", "did you mean 'num_machines'?"},
      {"debug: true\nrole: x\ndebug: false", "a.yaml:3: 'debug' is given twice, on lines 1 and 3"},
      {"fsdp_config:\n  version: 1\n  fsdp_version: 2", "on lines 2 and 3"},
      {"compute_environment: SLURM",
       "LOCAL_MACHINE, AMAZON_SAGEMAKER; accel uses LOCAL_MACHINE instead"},
      {"distributed_type: TPU", "is now called XLA"},
      {"", "a.yaml: the file holds no settings"},
      {"# only a comment\n", "the file holds no settings"},
  };
  for (const auto& [file, warning] : cases) {
    INFO(file);
    CHECK(errors(file).empty());
    CHECK_CONTAINS(only(read(file).warnings), warning);
  }
  CHECK_FALSE(read("debug: true\ndebug: false").config.is_on("debug"));
  CHECK(read("distributed_type: TPU").config.text("distributed_type") == "XLA");
  CHECK(read("compute_environment: SLURM").config.text("compute_environment") == "LOCAL_MACHINE");
  CHECK_CONTAINS(only(read("banana: 1", true).errors), "a.yaml:1: unknown key 'banana'");
}

TEST_CASE("a key that can only be a typo of one key is read as that key") {
  const std::vector<std::array<std::string, 3>> cases{
      {"mixed_precison: bf16", "mixed_precision", "bf16"},
      {"mixed_percison: bf16", "mixed_precision", "bf16"},
      {"mixedPrecision: bf16", "mixed_precision", "bf16"},
      {"num_machine: 2", "num_machines", "2"},
      {"num_process: 2", "num_processes", "2"},
      {"nun_processes: 2", "num_processes", "2"},
      {"gpu_id: 1", "gpu_ids", "1"},
      {"debgu: true", "debug", "true"},
      {"dynamo_bakend: eager", "dynamo_backend", "EAGER"},
      {"fsdp_confg: {verison: 2}", "fsdp_version", "2"},
      {"fp8_config: {margn: 2}", "fp8_margin", "2"},
      {"deepspeed_config: {zero_stages: 2}", "zero_stage", "2"},
      {"parallelism_config: {parallelism_config_tp_sze: 2}", "parallelism_config_tp_size", "2"},
      {"num_processes: 2\nnum_proceses: 3", "num_processes", "2"},
  };
  for (const auto& [file, key, value] : cases) {
    INFO(file);
    CHECK(errors(file).empty());
    CHECK(read(file).config.text(*find_setting(key)) == value);
    CHECK_FALSE(read(file).warnings.empty());
    CHECK_FALSE(read(file, true).errors.empty());
  }
}

TEST_CASE("a key that means something else is not taken for a typo") {
  for (const char* file : {"use_gpu: true", "use_tpu: true", "use_xpu: true", "cpu_ids: 1",
                           "max_machines: 4", "rule: x", "host: db", "costs: 3", "reload: true",
                           "check: off", "rdzv_ip: a", "downcast_fp16: true", "ddp_config: x",
                           "fp4_config: x", "deepspeed_config: {zero2_init_flag: true}"}) {
    INFO(file);
    CHECK(errors(file).empty());
    CHECK(read(file).config.entries().empty());
    CHECK_CONTAINS(only(read(file).warnings), "is ignored");
  }
}

TEST_CASE("what is wrong is one error, with its line and its cause") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"main_process_port: 99999",
       "a.yaml:1: main_process_port is '99999', but must be a whole number from 0 to 65535"},
      {"env:\n  DB_PASSWORD: !Xk29", "a.yaml:2: a value that starts with '!' needs quotes"},
      {"env:\n  DB_PASSWORD: &Xk29", "a.yaml:2: a value that starts with '&' needs quotes"},
      {"env:\n  DB_PASSWORD: *Xk29", "a.yaml:2: no anchor has this name; a value that starts"},
      {"gpu_ids: banana", "a.yaml:1: gpu_ids is 'banana'"},
      {"n_machines: 2",
       "a.yaml:1: unknown key 'n_machines' may be a typo of 'min_machines' or 'num_machines'"},
      {"gpu_ids: 0,0", "different indices"},
      {"num_processes: 2.5", "a whole number"},
      {"shutdown_timeout: 1,5", "is '1,5'"},
      {"log_dir: {a: b}", "log_dir is '{...}'"},
      {"log_dir: caf\xE9", "a.yaml:1: the value of log_dir is not UTF-8"},
      {"fsdp_config: yes", "must be a block"},
      {"fp16: maybe", "true or false"},
      {"env:\n  A: [1]", "a.yaml:2: 'A' under env"},
      {"env:\n  TOKEN: hunter2\n  a b: 1", "env is 'a b', but"},
      {"fsdp_config:\n\tfsdp_version: 2\n", "a.yaml:2: the line is indented with a tab"},
      {"$ cat a.yaml\ndebug: true\n", "a.yaml:1: '$ cat a.yaml' is not 'key: value'"},
      {"me@box:~$ cat a.yaml\n\n# note\ndebug: true\n", "a.yaml:1: 'me@box:~$ cat a.yaml' is not"},
      {"debug: true\nnum_processes:2",
       "a.yaml:2: 'num_processes:2' is not 'key: value'; write 'num_processes: 2'"},
      {"num_processes = 2\n", "write 'num_processes: 2'"},
      {"debug: true\n  role: x\n", "a.yaml:2: 'role' does not fit here"},
      {"log_dir: 'logs\nnum_processes: 2\n", "never closed"},
      {"log_dir: \"C:\\data\"", "use single quotes"},
      {"gpu_ids: [0, 1\n", "closing bracket"},
      {"num_processes: {{ n }}", "{{template}}"},
      {"debug: true\n---\ndebug: false\n", "a.yaml:3: a second document"},
      {"- debug: true\n", "without '-'"},
      {"{\n  // note\n  \"debug\": true\n}", "a.yaml:2: JSON has no comments"},
      {"debug: true\nrole: a\0b"s, "a.yaml:2: the control character 0x00"},
      {"debug: true\rrole: a\r", "save the file as UTF-8, with LF or CRLF line ends"},
      {"debug: true\nrole:\u00A0a\n", "a.yaml:2: the line has a no-break space"},
      {"fsdp_config:\n\u00A0\u00A0fsdp_version: 2\n", "a.yaml:2: the line has a no-break space"},
      {"{\n\"role\":\u00A0\"a\"\n}", "a.yaml:2: the line has a no-break space"},
      {utf16(u"\uFEFFdebug: true\n  role: x\n"), "a.yaml:2: "},
      {",", "a.yaml:1: "},
  };
  for (const auto& [file, error] : cases) {
    INFO(file);
    CHECK_CONTAINS(only(errors(file)), error);
  }
}

TEST_CASE("all of a file's problems are told at once") {
  const std::string all = text::join(
      errors(
          "cat a.yaml\nnum_processes: two\nfsdp_config:\n\tfsdp_version: 2\nrole=x\nuse_cpu: 3\n"),
      "\n");
  for (const int line : {1, 2, 4, 5, 6}) CHECK_CONTAINS(all, fmt::format("a.yaml:{}: ", line));
}

TEST_CASE("the limits hold") {
  std::string laughs = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n";
  for (int level = 1; level < 12; ++level) {
    laughs +=
        fmt::format("a{0}: &a{0} [{1}x]\n", level, repeated(fmt::format("*a{}, ", level - 1), 9));
  }
  CHECK_CONTAINS(only(errors(laughs)), "limit of 10000 keys and values");
  CHECK_CONTAINS(
      only(errors("a: &a " + repeated("x", 100'000) + "\nb: [" + repeated("*a,", 20) + "]")),
      "aliases expand past the limit of 1 MiB");
  CHECK_CONTAINS(only(errors("a: &a [*a]")), "refers to the block that holds it");
  CHECK_CONTAINS(only(errors("a: " + repeated("[", 40) + repeated("]", 40))), "limit of 32");
  CHECK_CONTAINS(only(errors(repeated("[", 1 << 20))), "limit of 10000");
  CHECK_CONTAINS(only(errors(repeated("#", kMaxBytes + 1))), "larger than the limit of 1 MiB");
  CHECK(values("role: x\n" + repeated("#", kMaxBytes - 8)).size() == 1);

  std::string unknown;
  for (int key = 0; key < 4000; ++key) unknown += fmt::format("key{}: 1\n", key);
  CHECK(read(unknown).warnings.back() == "a.yaml: 3950 more keys are unknown");
}

TEST_CASE("secrets are masked, and only they") {
  for (const char* name :
       {"HF_TOKEN", "WANDB_API_KEY", "aws_access_key_id", "DB_PASSWORD2", "SLURM_JWT"}) {
    CHECK(masked_value(name, "hunter2") == "***");
  }
  CHECK(masked_value("TOKENIZERS_PARALLELISM", "false") == "false");
  CHECK(masked_value("HF_ENDPOINT", "https://me:hunter2@hub.example/a@b") ==
        "https://***@hub.example/a@b");
  CHECK(masked_value("NOTE", "hf_" + repeated("a", 30)) == "***");
  CHECK(masked_text(only(errors("HF_TOKEN=hunter2"))) ==
        "a.yaml:1: 'HF_TOKEN=***' is not 'key: value'; write 'HF_TOKEN: ***'");
  CHECK(masked_text(R"({"api_key":"a\"b", "lr": 1, "token" : "c"})") ==
        R"({"api_key":"***", "lr": 1, "token" : "***"})");
  CHECK(masked_text("{'password': 'a b', 'lr': 1}") == "{'password': '***', 'lr': 1}");
}

}  // namespace
}  // namespace accel::config
