#include <fstream>

#include <fmt/format.h>

#include "job/recorder.hpp"
#include "render/report_json.hpp"
#include "support/catch.hpp"

namespace accel::job {
namespace {

namespace fs = std::filesystem;
using analysis::Result;
using protocol::Json;

struct Home {
  ~Home() { fs::remove_all(path); }

  Recorder recorder(const std::string& id, const Environment& environment = {},
                    const text::Strings& command = {}) const {
    return {id,
            {.command = "train.py", .directory = "/work", .host = "a"},
            directory,
            Redactor(environment, command)};
  }
  fs::path file_of(const std::string& id) const {
    return *fs::directory_iterator(directory.path() / id);
  }

  fs::path path = fs::temp_directory_path() / ("accel-test-" + text::random_token());
  Directory directory = Directory::of({{"XDG_STATE_HOME", path}}).value();
};

protocol::Report failure(int attempt, bool goes_on, const std::string& text = "rank 1 failed") {
  return {.result = Result::failed,
          .exit_code = 7,
          .text = text,
          .attempt = attempt,
          .productive = 1,
          .restart = {.goes_on = goes_on},
          .details = {{"cause", {{"error", text}}}, {"ranks", {{{"rank", 1}}}}, {"world_size", 2}}};
}

void run_two_attempts(Recorder& recorder) {
  for (const int attempt : {0, 1}) {
    recorder.add(AttemptStarted{attempt, 1, 2});
    recorder.add(MembershipChanged{"b arrived"});
    recorder.add(AttemptEnded{failure(attempt, /*goes_on=*/attempt == 0)});
  }
  recorder.add(Ended{failure(1, /*goes_on=*/false)});
}

TEST_CASE("the record on disk gives the same report as the one in memory") {
  const Home home;
  Json in_memory;
  {
    Recorder recorder = home.recorder("0000000a");
    run_two_attempts(recorder);
    in_memory = Json::parse(render::report_json(recorder.record(), /*final=*/true));
  }
  Json on_disk = Json::parse(render::report_json(home.directory.read("0000000a").value(), true));
  for (Json* report : {&in_memory, &on_disk}) report->erase("total_seconds");
  CHECK(on_disk == in_memory);
  CHECK(on_disk["attempts"].size() == 2);
  CHECK(on_disk["directory"] == "/work");
}

TEST_CASE("a record that is cut off at any byte keeps all of its whole events") {
  const Home home;
  {
    Recorder recorder = home.recorder("0000000a");
    run_two_attempts(recorder);
  }
  const std::string events = read_file(home.file_of("0000000a")).value();
  for (std::size_t size = 0; size < events.size(); ++size) {
    const auto whole_events = std::ranges::count(events.substr(0, size + 1), '\n');
    const auto record = parse_record(events.substr(0, size));
    REQUIRE(record.has_value() == (whole_events > 0));
    if (!record) continue;
    REQUIRE(std::ssize(record->attempts) == (whole_events - 1) / 3);
    REQUIRE(record->ended == (whole_events == 8));
  }
}

TEST_CASE("unknown events are skipped, and a later format is refused by name") {
  CHECK(parse_record(R"({"type":"started","body":{"new":1}})"
                     "\n"
                     R"({"type":"new","body":{}})"));
  CHECK_CONTAINS(error_of([] { parse_record(R"({"type":"started","body":{"format":2}})"); }),
                 "a later release of accel wrote");
}

TEST_CASE("the launchers of one job share its directory, and their records are merged") {
  const Home home;
  {
    Recorder early = home.recorder("0000000a");
    early.add(AttemptEnded{failure(0, /*goes_on=*/true)});
    Recorder late = home.recorder("0000000b");
    late.set_id("0000000a");
    late.add(AttemptEnded{failure(1, /*goes_on=*/false, "the last")});
    late.add(Ended{failure(1, /*goes_on=*/false, "the last")});
    early.add(Ended{protocol::report_of(143, "this machine has left")});
  }
  CHECK(home.directory.newest_first() == text::Strings{"0000000a"});
  const Record record = home.directory.read("0000000a").value();
  CHECK(record.report->text == "the last");
  CHECK(record.attempts.size() == 2);
  CHECK(record.productive == 2);
}

TEST_CASE("secrets are masked by their values, their names and their shapes") {
  const Home home;
  const std::string error =
      "401 for swordfish-1 and correct-horse and battery-staple\npassword: opensesame\n"
      "hf_abcdefghijklmnopqrstuvwxyz at line 1";
  home.recorder("0000000a", {{"WANDB_API_KEY", "swordfish-1"}, {"USE_AUTH", "1"}},
                {"train.py", "--hub_token", "correct-horse", "--db_password=battery-staple"})
      .add(Ended{failure(0, false, error)});
  const protocol::Report report = home.directory.read("0000000a")->report.value();
  CHECK(report.text == "401 for *** and *** and ***\npassword: ***\n*** at line 1");
  CHECK(report.details["cause"]["error"] == report.text);
}

TEST_CASE("each secret inside a shell command is recognised by itself") {
  Redactor redactor(
      {}, {"sh", "-c",
           "t.py --api_key 'first one' --hf_token second-one --lr 1; A_KEY=third-one t.py"});
  CHECK(redactor.redact_known("first one, second-one, third-one, t.py") == "***, ***, ***, t.py");
}

TEST_CASE("a secret is recognised when it is cut off, escaped or taken out of a URL") {
  Redactor redactor({{"A_TOKEN", "Zq7abcdefghijkl"},
                     {"B_KEY", "bä\\ck'slash"},
                     {"DB", "pg://me:hunter22@db.example/x"}},
                    {});
  CHECK(redactor.redact("401 Zq7abcdef...\nthen Zq7abcd") == "401 ***...\nthen ***");
  CHECK(redactor.redact(R"('bä\\ck\'slash' "b\u00e4\\ck'slash" hunter22)") == R"('***' "***" ***)");
}

TEST_CASE("every secret in a printed dict is masked") {
  Redactor redactor({}, {});
  CHECK(redactor.redact("{'password': 'a1', 'user': 'me', 'api_key': 'b 2', 'pw': 1234, 'n': 1}") ==
        "{'password': '***', 'user': 'me', 'api_key': '***', 'pw': *** 'n': 1}");
  CHECK(redactor.redact("{'api_key': 'a1',\n 'pw': 1234,\n 'user': 'me', 'secret': 'b2'}") ==
        "{'api_key': '***',\n 'pw': ***\n 'user': 'me', 'secret': '***'}");
  CHECK(redactor.redact("token=a1 curl -u me:b2 host; Namespace(key='c3', secret='d4')") ==
        "token=*** curl -u me:*** host; Namespace(key='***', secret='***')");
}

TEST_CASE("masking keeps an error's explanation, and the record's own fields") {
  Redactor redactor({{"A_TOKEN", "failed"}}, {});
  for (const char* kept :
       {"Invalid token: please log in", "pad_token=None is not allowed", "key=*** is bad"})
    CHECK(redactor.redact(kept) == kept);
  CHECK(redactor.redact("api_key=a1 was refused; Authorization: Bearer xyz too") ==
        "api_key=*** was refused; Authorization: *** too");
  CHECK(redactor.redact("  login(password='two words', user=me)") ==
        "  login(password='***', user=me)");
  const Json own{{"result", "failed"}, {"command", "t.py --password=*** --lr 3"}};
  CHECK(redactor.redact(own) == own);
}

TEST_CASE("a history that outgrows its limit still gets its end") {
  const Home home;
  {
    Recorder recorder = home.recorder("0000000a");
    for (int change = 0; change < 45; ++change)
      recorder.add(MembershipChanged{std::string(100'000, ' ')});
    recorder.add(Ended{failure(0, false)});
  }
  // The recorder gives up waiting for its thread after a second, which a slow machine may need.
  while (home.directory.is_running("0000000a")) std::this_thread::yield();
  const Record record = home.directory.read("0000000a").value();
  CHECK(record.changes.size() == 42);
  CHECK(record.ended);
}

TEST_CASE("pruning removes the oldest records, but no running job's and nothing else") {
  const Home home;
  const auto id = [](int number) { return fmt::format("{:08x}", number); };
  const Fd running = home.directory.create(id(0), "a.jsonl");
  for (int number = 1; number < 12; ++number) home.directory.create(id(number), "a.jsonl");
  for (int number = 0; number < 12; ++number) {
    fs::last_write_time(home.directory.path() / id(number),
                        fs::file_time_type::clock::now() - std::chrono::hours(100 - number));
  }
  home.directory.prune(11);
  CHECK(home.directory.newest_first().size() == 12);
  std::ofstream(home.directory.path() / "notes.txt") << "the user's";
  home.directory.prune(2);
  CHECK(home.directory.newest_first() == text::Strings{id(11), id(10), id(0)});
  CHECK(fs::exists(home.directory.path() / "notes.txt"));
}

TEST_CASE("the directory follows the XDG rules") {
  CHECK(Directory::of({{"HOME", "/h"}, {"XDG_STATE_HOME", "/s"}})->path() == "/s/accel/jobs");
  CHECK(Directory::of({{"HOME", "/h"}, {"XDG_STATE_HOME", "s"}})->path() ==
        "/h/.local/state/accel/jobs");
  CHECK_FALSE(Directory::of({}));
}

}  // namespace
}  // namespace accel::job
