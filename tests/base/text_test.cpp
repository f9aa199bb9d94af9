// Tests the string helpers of base/text.hpp.
#include "base/text.hpp"

#include "support/catch.hpp"

using namespace accel::text;

TEST_CASE("nearest suggests only what is close") {
  const Strings keys{"main_process_port", "main_process_ip", "num_processes", "cpu"};
  CHECK(nearest("num_porcesses", keys) == "num_processes");
  CHECK(nearest("MAIN_PROCESS_PROT", keys) == "main_process_port");
  CHECK(nearest("banana", keys) == std::nullopt);
}

TEST_CASE("printable leaves nothing that a terminal would obey") {
  CHECK(printable("\x1b[1;31mred\x1b[0m\tü\n") == "red\tü\n");
  CHECK(printable(std::string("a\xe2\x80") + '\xae' + "…") == "a\uFFFD…");
  CHECK(printable("a\x1b]0;title\ab") == "ab");
  CHECK(printable("a\x1b]52;c;secret\x1b\\b") == "ab");
  CHECK(printable("over\rwrite\b\x7f") == "overwrite");
  CHECK(printable("cut \x1b[3") == "cut ");
  CHECK(printable("\xc2\x9b") == "\uFFFD\uFFFD");
  CHECK(printable("\xed\xa0\x80") == "\uFFFD\uFFFD\uFFFD");
  CHECK(printable("\xe2\x82") == "\uFFFD\uFFFD");
}

TEST_CASE("numbers are read whole or not at all") {
  CHECK(to_integer("-12") == -12);
  CHECK(to_integer("12x") == std::nullopt);
  CHECK(to_integer("99999999999999999999") == std::nullopt);
  CHECK(to_number("1e3") == 1000.0);
  CHECK(to_number("nan") == std::nullopt);
}

TEST_CASE("quantities read as a person would write them") {
  CHECK(ranges({5, 0, 2, 1, 7, 8}) == "0-2, 5, 7-8");
  CHECK(count(1, "rank") == "1 rank");
  CHECK(count(2, "process") == "2 processes");
  CHECK(duration(0.004) == "0.004 s");
  CHECK(duration(2.34) == "2.3 s");
  CHECK(duration(41.4) == "41 s");
  CHECK(duration(200) == "3 min 20 s");
  CHECK(duration(7500) == "2 h 5 min");
  CHECK(bytes(64 << 20) == "64 MiB");
}

TEST_CASE("shell_quote") {
  CHECK(shell_quote("a/b.py") == "a/b.py");
  CHECK(shell_quote("") == "''");
  CHECK(shell_quote("it's $x") == R"('it'\''s $x')");
}
