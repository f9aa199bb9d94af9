// Tests how a launcher identifies its program.
#include "rendezvous/program.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "support/catch.hpp"

namespace accel::rendezvous {
namespace {

/// Identifies the program in `command`, where the word SCRIPT stands for a file that exists.
ProgramIdentity identify(const std::string& command) {
  const auto script = std::filesystem::temp_directory_path() / text::random_token();
  std::ofstream(script) << "print('training')\n";
  config::Options options;
  options.program.command = text::split(command, " ");
  std::ranges::replace(options.program.command, std::string("SCRIPT"), script.string());
  ProgramIdentity program = identify_program(options, "/");
  std::filesystem::remove(script);
  return program;
}

TEST_CASE("the program is found behind its interpreter") {
  const ProgramIdentity plain = identify("SCRIPT --epochs 3");
  REQUIRE_FALSE(plain.code.empty());
  for (const std::string before :
       {"python", "/opt/venv/bin/python3.12 -u", "python -X faulthandler", "env A=1 python",
        "bash -euo pipefail", "uv run --with numpy", "taskset -c 0-3 python3"}) {
    CAPTURE(before);
    const ProgramIdentity program = identify(before + " SCRIPT --epochs 3");
    CHECK(program.arguments == plain.arguments);
    CHECK(program.code == plain.code);
  }
  CHECK(identify("python -u -m package.train SCRIPT").name == "package.train");
  CHECK(identify("./trainer --config SCRIPT").name == "trainer");
  CHECK(identify("train.py --language python SCRIPT").name == "train.py");
  CHECK(identify("python").name == "python");
}

TEST_CASE("neither code nor arguments are sent as text") {
  for (const char* command : {"bash -lc TOKEN=hunter2", "python -c hunter2", "SCRIPT hunter2"})
    CHECK_FALSE(text::contains(nlohmann::json(identify(command)).dump(), "hunter2"));
  CHECK(code_differs(identify("bash -lc one"), identify("bash -lc other")));
}

}  // namespace
}  // namespace accel::rendezvous
