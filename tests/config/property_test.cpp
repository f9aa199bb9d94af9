// Tests the config reader and editor with seeded random settings and randomly damaged files.
#include <algorithm>
#include <map>
#include <random>

#include <fmt/format.h>

#include "config/value.hpp"
#include "exercise.hpp"
#include "support/catch.hpp"

namespace accel::config {
namespace {

using text::Strings;

// Each seed takes much longer under the sanitizers, so that build tries fewer seeds.
#ifdef __SANITIZE_ADDRESS__
constexpr unsigned kSlowdown = 5;
#else
constexpr unsigned kSlowdown = 1;
#endif

/// Generates random values from a seed. The values are the same with every standard library.
class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  std::size_t below(std::size_t limit) { return engine_() % limit; }
  std::string one_of(const Strings& words) { return words[below(words.size())]; }

  std::string awkward_text() {
    static const Strings kPieces{"a",  "no", "null", "None", "1",  "1e3",    " ",  ": ",   " #",
                                 "'",  "\"", "\\",   "\n",   "\t", "é",      "- ", "[",    "}",
                                 "*x", "&y", "!",    "|",    ",",  "\u00A0", "‘",  "\x1b", "\r"};
    std::string text;
    for (auto count = 1 + below(4); count > 0; --count) text += one_of(kPieces);
    return text;
  }

  const Setting& setting_of_a_file() {
    while (true) {
      const Setting& row = settings()[below(settings().size())];
      if (row.in_file()) return row;
    }
  }

  Strings value_for(const Setting& row) { return *parse_value(row, raw_value_for(row)); }

 private:
  Strings raw_value_for(const Setting& row) {
    if (!row.choices.empty() && (row.type == Type::choice || below(3) == 0)) {
      return {one_of(row.choice_list())};
    }
    switch (row.type) {
      case Type::toggle:
      case Type::boolean: return {one_of({"true", "false"})};
      case Type::integer: return {std::to_string(row.min + below(row.max - row.min + 1))};
      case Type::number: return {fmt::format("0.{:06}", below(1'000'000))};
      case Type::address: return {one_of({"node-1", "10.0.0.1", "::1", "1234", "no"})};
      case Type::list: return {awkward_text(), awkward_text()};
      case Type::names: return {one_of({"A", "A,B", "true", "1"})};
      case Type::indices: return {one_of({"0", "1,2"})};
      case Type::devices: return {one_of({"all", "0", "3,1", "GPU-1a2b"})};
      case Type::booleans3: return {"true", one_of({"true", "false"}), "false"};
      case Type::streams: return {one_of({"3", "0:1", "0:1,1:2"})};
      case Type::variables: return {"NAME=" + awkward_text()};
      default: return {awkward_text()};
    }
  }

  std::mt19937_64 engine_;
};

const Strings kStarts{
    "",
    "# first\nmystery:\n  - {a: 1}  # second\nfsdp_config: {}\n",
    "\xEF\xBB\xBF# first\r\nmystery: |\r\n  text\r\nfp8_config:  # second\r\n",
    "{\n  \"mystery\": [1, 2],\n  \"dynamo_config\": null\n}\n",
};

TEST_CASE("what is written is read back, and the rest of the file survives") {
  for (unsigned seed = 0; seed < 200 / kSlowdown; ++seed) {
    Random random(seed);
    const std::string& start = kStarts[seed % kStarts.size()];
    Editor editor(parse_document(start), "f");
    std::map<const Setting*, Strings> written;
    for (int change = 0; change < 15; ++change) {
      const bool again = !written.empty() && random.below(3) == 0;
      const Setting& row = again ? *std::next(written.begin(), random.below(written.size()))->first
                                 : random.setting_of_a_file();
      INFO("seed " << seed << ", " << row.key << " in\n" << editor.bytes());
      if (again && random.below(2) == 0) {
        editor.unset(row);
        written.erase(&row);
      } else {
        editor.set(row, written[&row] = random.value_for(row));
      }
    }
    const std::string bytes = editor.bytes();
    INFO("seed " << seed << "\n" << bytes);
    const Loaded reading = read_document(parse_document(bytes), "f");
    REQUIRE(reading.errors.empty());
    for (const auto& [row, items] : written)
      REQUIRE(*parse_value(*row, reading.config.list(*row)) == items);
    for (const Entry& entry : reading.config.entries()) REQUIRE(written.contains(&*entry.setting));
    for (const char* kept : {"mystery", "# first", "# second"}) {
      REQUIRE(text::contains(bytes, kept) == text::contains(start, kept));
    }
  }
}

TEST_CASE("the strongest source wins, key by key, in whatever order the sources arrive") {
  for (unsigned seed = 0; seed < 500 / kSlowdown; ++seed) {
    INFO("seed " << seed);
    Random random(seed);
    const Setting& row = random.setting_of_a_file();
    std::vector<Entry> given;
    for (const Source source : {Source::detected, Source::file, Source::scheduler, Source::flag}) {
      if (random.below(2) == 0) given.push_back({row, random.value_for(row), {source, "here"}});
    }
    const Strings expected =
        given.empty() ? text::split(row.default_value, ",") : given.back().items;
    const Source strongest = given.empty() ? Source::built_in : given.back().origin.source;
    Config config;
    while (!given.empty()) {
      const auto next = given.begin() + random.below(given.size());
      config.set(row, next->items, next->origin);
      given.erase(next);
      const Setting& other = random.setting_of_a_file();
      if (&other != &row) config.set(other, random.value_for(other), {Source::flag, "there"});
    }
    REQUIRE(config.list(row) == expected);
    REQUIRE(config.source(row) == strongest);
  }
}

TEST_CASE("damaged files are read and edited without harm") {
  const Strings files{
      "fp16: true\nx: &a {b: [1, 2]}\nfsdp_config:\n  <<: *a\n  version: '1'  # c\nenv:\n  A: |\n  "
      "  z\n",
      "{\"dynamo_backend\": \"NO\", \"gpu_ids\": [0, null],\n \"fsdp_config\": {}, \"env\": "
      "{\"A\": 1}}",
  };
  for (unsigned seed = 0; seed < 4000 / kSlowdown; ++seed) {
    Random random(seed);
    std::string file = random.one_of(files);
    for (auto cuts = 1 + random.below(3); cuts > 0; --cuts) {
      const std::size_t at = random.below(file.size());
      const std::size_t length = random.below(4);
      file.replace(at, length, random.below(2) == 0 ? "" : random.awkward_text());
    }
    INFO(file);
    REQUIRE(exercise(file).empty());
  }
}

}  // namespace
}  // namespace accel::config
