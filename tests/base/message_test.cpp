#include "base/message.hpp"

#include "base/text.hpp"
#include "support/catch.hpp"

namespace accel {
namespace {

struct Words {
  std::map<std::string, text::Strings> lists;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Words, lists)
};
struct Nothing {};
using Either = std::variant<Nothing, Words>;

TEST_CASE("a message is one line, and its texts arrive byte for byte") {
  std::string every_byte;
  for (int byte = 0; byte < 256; ++byte) every_byte += static_cast<char>(byte);
  const Words sent{{{"\xff%41", {every_byte, "", "%", "%zz é"}}}};
  const std::string line = message::encode(Either(sent));
  CHECK(line.find_first_of(std::string("\n\0", 2)) == line.npos);
  CHECK(std::get<Words>(message::decode<Either>(line).value()).lists == sent.lists);
  CHECK(message::decode<Either>(message::encode(Either())).value().index() == 0);
}

TEST_CASE("what is damaged or of another kind is no message") {
  const std::string whole = message::encode(Either(Words{{{"a", {"b"}}}}));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CHECK_FALSE(message::decode<Either>(whole.substr(0, size)));
  }
  for (const char* wrong : {"[2]", "[-1]", "[1]", R"([1,{}])", R"([1,{"lists":{"%x":[]}}])", "7"}) {
    CHECK_FALSE(message::decode<Either>(wrong));
  }
}

TEST_CASE("a stranger's texts and names are cut and made printable") {
  const std::string line = message::encode(Words{{{"\x1b[2Jk", {"a\x07zzzzzz"}}}});
  CHECK(message::decode<Words>(line, 5)->lists == Words{{{"k", {"azzz"}}}}.lists);
}

}  // namespace
}  // namespace accel
