// Tests that the editor changes the requested setting of a config file and nothing else.
#include "config/editor.hpp"

#include "config/value.hpp"
#include "support/catch.hpp"

namespace accel::config {
namespace {

Editor open(std::string_view bytes) { return {parse_document(bytes), "a.yaml"}; }

std::string after_set(std::string_view bytes, Key key, const std::string& value) {
  Editor editor = open(bytes);
  editor.set(key, *parse_value(*key, {value}));
  return editor.bytes();
}

std::string after_unset(std::string_view bytes, Key key) {
  Editor editor = open(bytes);
  editor.unset(key);
  return editor.bytes();
}

TEST_CASE("set changes one value and nothing else") {
  CHECK(after_set("# top\nodd: [1, {a: b}]\nnum_processes: 2  # why\n\n# end\n", "num_processes",
                  "4") == "# top\nodd: [1, {a: b}]\nnum_processes: 4  # why\n\n# end\n");
  CHECK(after_set("role: 'it''s # mine'  # why\n", "role", "x") == "role: x  # why\n");
  CHECK(after_set("role:  # why\ndebug: true\n", "role", "x") == "role: x  # why\ndebug: true\n");
  CHECK(after_set("role: ~\n", "role", "x") == "role: x\n");
  CHECK(after_set("role: >\n  two\n  lines\ndebug: true\n", "role", "x") ==
        "role: x\ndebug: true\n");
  CHECK(after_set("gpu_ids:\n- 0  # fast\n- 1\ndebug: true\n", "gpu_ids", "2") ==
        "# fast\ngpu_ids: '2'\ndebug: true\n");
  CHECK(after_set("debug: true\ndebug: true\n", "debug", "no") == "debug: true\ndebug: false\n");
  CHECK(after_set("fsdp_config: {version: 1, x: y}\n", "fsdp_version", "2") ==
        "fsdp_config: {version: 2, x: y}\n");
}

TEST_CASE("a new key goes at the end of its block, in the block's style") {
  CHECK(after_set("# only a comment", "debug", "yes") == "# only a comment\ndebug: true\n");
  CHECK(after_set("debug: true", "fsdp_version", "2") ==
        "debug: true\nfsdp_config:\n  fsdp_version: 2");
  CHECK(after_set("fsdp_config:\n    x: 1  # why\n# next\ndebug: true\n", "fsdp_version", "2") ==
        "fsdp_config:\n    x: 1  # why\n    fsdp_version: 2\n# next\ndebug: true\n");
  for (const std::string blank : {"", " {}", " null"}) {
    CHECK(after_set("fsdp_config:" + blank + "  # why\ndebug: true\n", "fsdp_version", "2") ==
          "fsdp_config:  # why\n  fsdp_version: 2\ndebug: true\n");
  }
  CHECK(after_set("env:\n  A: 1  # why\n", "env", "B=x y") == "env:\n  A: 1  # why\n  B: 'x y'\n");
  CHECK(after_set("env: [A=1]\n", "env", "A=2") == "env: ['A=2']\n");
}

TEST_CASE("JSON stays JSON") {
  const std::string file = "{\n  \"debug\": false,\n  \"role\": \"a\"\n}\n";
  CHECK(after_set(file, "fsdp_state_dict_type", "full_state_dict") ==
        "{\n  \"debug\": false,\n  \"role\": \"a\",\n  \"fsdp_config\": {\n"
        "    \"fsdp_state_dict_type\": \"FULL_STATE_DICT\"\n  }\n}\n");
  CHECK(after_unset(file, "role") == "{\n  \"debug\": false\n}\n");
  CHECK(after_unset(file, "debug") == "{\n  \"role\": \"a\"\n}\n");
}

TEST_CASE("a UTF-16 file is not edited") {
  using namespace std::string_literals;
  CHECK_CONTAINS(error_of([] { open("\xFE\xFF\0r\0o\0l\0e\0:\0 \0x"s); }),
                 "a.yaml: the file is UTF-16");
}

TEST_CASE("the byte-order mark, the line ends and the bytes of comments stay") {
  CHECK(after_set("\xEF\xBB\xBF# é\r\ndebug: true\r\n", "role", "x") ==
        "\xEF\xBB\xBF# é\r\ndebug: true\r\nrole: x\r\n");
  CHECK(after_set("# caf\xE9\nrole: x\n", "role", "z") == "# caf\xE9\nrole: z\n");
}

TEST_CASE("values are written so that YAML's guess at their type is right") {
  CHECK(after_set("", "distributed_type", "no") == "distributed_type: 'NO'\n");
  CHECK(after_set("", "gpu_ids", "[0]") == "gpu_ids: '0'\n");
  CHECK(after_set("", "role", "null") == "role: 'null'\n");
  CHECK(after_set("", "role", "it's\n") == "role: \"it's\\u000a\"\n");
}

TEST_CASE("one of accel's own keys is not written with its default") {
  CHECK(after_set("debug: true\nmax_restarts: 3  # why\n", "max_restarts", "0") ==
        "debug: true\n# why\n");
  CHECK(after_set("debug: true\n", "shutdown_timeout", "30") == "debug: true\n");
}

TEST_CASE("unset removes every spelling, and a block that it empties") {
  CHECK(after_unset("fp16: true\nmixed_precision: bf16\nx: 1\nMixed_Precision: no\n",
                    "mixed_precision") == "x: 1\n");
  CHECK(after_unset("fsdp_config:\n  version: 2\nx: 1\n", "fsdp_version") == "x: 1\n");
}

TEST_CASE("an old top-level dynamo_backend moves into the block that is being set") {
  CHECK(after_set("dynamo_backend: EAGER\n", "dynamo_mode", "max-autotune") ==
        "dynamo_config:\n  dynamo_backend: EAGER\n  dynamo_mode: max-autotune\n");
}

TEST_CASE("a change that would reach other keys through an anchor is refused") {
  CHECK_CONTAINS(
      error_of([] { after_set("num_machines: &n 2\nnum_processes: *n\n", "num_machines", "1"); }),
      "anchor");
  CHECK_CONTAINS(error_of([] {
                   after_set("fsdp_config: &f\n  version: 1\nother: *f\n", "fsdp_version", "2");
                 }),
                 "anchor");
  CHECK(after_set("b: &b {version: 1}\nfsdp_config:\n  <<: *b\n  x: 1\n", "fsdp_version", "2") ==
        "b: &b {version: 1}\nfsdp_config:\n  <<: *b\n  x: 1\n  fsdp_version: 2\n");
  CHECK_CONTAINS(error_of([] { open("a: [\n"); }), "a.yaml:1");
}

TEST_CASE("migrate gives today's spelling, once") {
  Editor editor = open(
      "# mine\ndistributed_type: TPU  # why\nfp16: true\nodd: 1\nipex_config:\n  ipex: true\n"
      "gpu_ids: [0, 1]\nnum_processes: 1\nnum_processes: '2'\nfsdp_config:\n  sharding_strategy: "
      "1\n"
      "  fsdp_backward_prefetch_policy: BACKWARD_PRE\ndynamo_backend: NO\nuse_cpu: banana\n");
  CHECK_FALSE(editor.migrate().empty());
  CHECK(
      editor.bytes() ==
      "# mine\ndistributed_type: XLA  # why\nodd: 1\ngpu_ids: '0,1'\nnum_processes: 2\n"
      "fsdp_config:\n  fsdp_sharding_strategy: FULL_SHARD\n  fsdp_backward_prefetch: BACKWARD_PRE\n"
      "use_cpu: banana\nmixed_precision: fp16\ndynamo_config:\n  dynamo_backend: 'NO'\n");
  CHECK(editor.migrate().empty());
}

}  // namespace
}  // namespace accel::config
