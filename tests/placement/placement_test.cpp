#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/os/error.hpp"
#include "placement/frames.hpp"
#include "placement/hosts.hpp"
#include "placement/layout.hpp"
#include "support/catch.hpp"

namespace accel::placement {
namespace {

using config::Source;
using Settings = std::map<std::string, std::string>;

struct Hostfile {
  explicit Hostfile(std::string_view text) { std::ofstream(path) << text; }
  ~Hostfile() { unlink(path.c_str()); }

  std::string path = std::filesystem::temp_directory_path() / ("hosts-" + std::to_string(getpid()));
};

std::optional<Layout> lay(const Settings& flags, const Settings& file = {},
                          const host::Host& host = {.accel = "/opt/it's/accel"}) {
  Request request;
  for (const auto& [key, value] : file)
    request.settings.set(*config::find_setting(key), {value}, {Source::file, "a:1"});
  for (const auto& [key, value] : flags)
    request.settings.set(*config::find_setting(key), {value}, {Source::flag, key});
  text::Strings warnings;
  return lay_out(request, host, warnings);
}

text::Strings each(const std::optional<Layout>& layout, const char* key) {
  text::Strings values;
  for (const Launcher& launcher : layout.value().launchers) {
    values.push_back(launcher.request.settings.text(*config::find_setting(key)));
  }
  return values;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST_CASE("hostfiles of DeepSpeed, Open MPI, MPICH and PBS") {
  CHECK(parse_hostfile("\xEF\xBB\xBF# GPUs\r\na slots=2 max_slots=4\r\n\nu@b:1\nc # all\nd\nd\n::1",
                       "f") ==
        Targets{{"a", {0, 1}}, {"u@b", {0}}, {"c", {}}, {"d", {0, 1}}, {"::1", {}}});
  for (const char* line : {"a slots=0", "a slots=x", "a 4", "a:", "a slots = 2"}) {
    CHECK(error_of([&] { parse_hostfile(std::string("b\n\n") + line, "f"); }).starts_with("f:3: "));
  }
  CHECK_THROWS_AS(parse_hostfile("# nothing\n", "f"), Error);
}

TEST_CASE("a host's name can never be an option or a command") {
  for (const char* name :
       {"-oProxyCommand=x", "-v", "u@-v", "a;b", "$(a)", "a b", "a\n", "u@", ""}) {
    CHECK_THROWS_AS(parse_hosts({name}, "--hosts"), Error);
  }
  CHECK_THROWS_AS(parse_hosts({"a", "a:2"}, "--hosts"), Error);
}

TEST_CASE("DeepSpeed's filters") {
  const Targets all = parse_hosts({"a:2", "b:3", "c:1"}, "");
  CHECK(include(all, "b:2,0@a", "") == Targets{{"a", {0, 1}}, {"b", {0, 2}}});
  CHECK(exclude(all, "a@b:1@c:0", "") == Targets{{"b", {0, 2}}});
  for (const char* wrong : {"d", "a:2", "a:x", "a@b@c"}) {
    CHECK_THROWS_AS(exclude(all, wrong, ""), Error);
  }
}

TEST_CASE("slots give each machine's count, unless fewer ranks are asked for") {
  using text::Strings;
  CHECK(each(lay({{"hosts", "a:2,b:3"}}, {{"num_processes", "8"}}), "nproc_per_node") ==
        Strings{"2", "3"});
  CHECK(each(lay({{"hosts", "a:2,b:3"}, {"num_processes", "5"}}), "nproc_per_node") ==
        Strings{"2", "3"});
  CHECK(each(lay({{"hosts", "a:2,b:3"}, {"num_processes", "2"}}), "nproc_per_node") ==
        Strings{"1", "1"});
  CHECK_THROWS_AS(lay({{"hosts", "a:2,b:3"}, {"num_processes", "6"}}), Error);
  CHECK_THROWS_AS(lay({{"hosts", "a,b"}, {"num_machines", "3"}}), Error);
}

TEST_CASE("DeepSpeed's hostfile is used as accelerate would use it") {
  const Hostfile hosts("a slots=4\nb slots=4\n");
  const Settings file{{"distributed_type", "DEEPSPEED"},
                      {"deepspeed_hostfile", hosts.path},
                      {"num_machines", "2"},
                      {"num_processes", "8"}};
  const auto filtered = lay({{"deepspeed_inclusion_filter", "a@b:1,3"}}, file);
  CHECK(each(filtered, "nproc_per_node") == text::Strings{"4", "2"});
  CHECK(each(filtered, "gpu_ids") == text::Strings{"all", "1,3"});
  CHECK_FALSE(lay({{"deepspeed_multinode_launcher", "standard"}}, file));
  CHECK_FALSE(lay({{"num_machines", "1"}}, file));

  const auto by_hand =
      lay({{"deepspeed_multinode_launcher", "nossh"}, {"machine_rank", "1"}}, file);
  CHECK(by_hand->engine == Engine::by_hand);
  CHECK(each(by_hand, "main_process_ip") == text::Strings{"a"});
}

TEST_CASE("a scheduler overrules a file's hosts, and clashes with a flag's") {
  const host::Host scheduled{.scheduler = host::Scheduler{"Slurm", {{"num_machines", "2"}}}};
  CHECK_FALSE(lay({}, {{"hosts", "a,b"}}, scheduled));
  CHECK_THROWS_AS(lay({{"hosts", "a,b"}}, {}, scheduled), Error);
}

TEST_CASE("the user's meeting place is kept") {
  auto layout = lay({{"hosts", "a,b"}, {"main_process_ip", "ib-a"}});
  choose_meeting_place(*layout, {{7, "10.0.0.9", "10.0.0.1"}, {8, "10.0.0.9", "10.0.0.2"}});
  CHECK(each(layout, "main_process_ip") == text::Strings{"ib-a", "ib-a"});
  CHECK(each(layout, "main_process_port") == text::Strings{"7", "7"});
}

TEST_CASE("frames survive any split, and damage is an error") {
  const std::string body("\0:1\xff", 4);
  std::string received;
  std::vector<Frame> frames;
  for (const char byte : encode(Frame{Kind::out, pack({body, ""})}) + encode(Frame{Kind::exit})) {
    received += byte;
    if (const auto frame = take_frame(received)) frames.push_back(*frame);
  }
  REQUIRE(frames.size() == 2);
  CHECK(unpack(frames[0].body) == text::Strings{body, ""});
  received = "O99999999";
  CHECK_THROWS_AS(take_frame(received), Error);
  for (const char* wrong : {"5:ab", "x", "-1:", "1:a"})
    CHECK_THROWS_AS(decode_request(wrong), Error);
}

}  // namespace
}  // namespace accel::placement
