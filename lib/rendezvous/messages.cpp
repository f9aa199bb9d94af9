#include "rendezvous/messages.hpp"

#include <algorithm>
#include <random>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "rendezvous/network.hpp"

namespace accel::rendezvous {
namespace {

using nlohmann::json;

struct Malformed : std::exception {};

// What a field may hold.
struct Range {
  std::int64_t least;
  std::int64_t most;
};
struct Words {
  std::size_t longest;
};
struct Address {};
struct Seconds {};
struct Anything {};

constexpr Range kCount{0, 1 << 20};
constexpr Range kPort{0, 65535};
constexpr Words kName{256};
constexpr Words kSentences{4096};

// Each message's fields, named once for both directions.
// clang-format off
void fields(Greeting& m, auto& f) { f(m.protocol, kCount), f(m.token, kName), f(m.name, kSentences); }
void fields(Hello& m, auto& f) {
  f(m.run_id, kName), f(m.host_name, kName), f(m.launchers, kCount), f(m.index, kCount);
  f(m.on_arrival, Anything{}), f(m.shares_machine, Anything{});
  f(m.local_ranks, kCount), f(m.total_ranks, kCount), f(m.common, kName);
  f(m.dialled, Address{}), f(m.address, Address{}), f(m.chosen, Anything{});
}
void fields(Answer& m, auto& f) {
  f(m.refusal, kSentences), f(m.next_news, Range{0, INT32_MAX}), f(m.heartbeat_timeout, Seconds{});
}
void fields(Ready& m, auto& f) { f(m.port, kPort), f(m.patience, Seconds{}); }
void fields(Beat& m, auto& f) { f(m.dialled, Address{}), f(m.address, Address{}), f(m.port, kPort); }
void fields(Notice& m, auto& f) { f(m.launcher, kCount), f(m.text, Anything{}); }
void fields(End& m, auto& f) { f(m.code, Range{0, 255}), f(m.why, kSentences); }
void fields(Waiting& m, auto& f) { f(m.text, kSentences); }
void fields(Place& m, auto& f) {
  f(m.index, kCount), f(m.world_size, kCount), f(m.first_rank, kCount), f(m.machines, kCount);
  f(m.machine_rank, kCount), f(m.first_local_rank, kCount), f(m.local_world_size, kCount);
  f(m.master_port, kPort), f(m.master_addr, Address{});
  f(m.outside_dialled, Address{}), f(m.outside_address, Address{}), f(m.store_name, kSentences);
}
// clang-format on
template <typename Empty>
  requires std::is_empty_v<Empty>
void fields(Empty& /*m*/, auto& /*f*/) {}

/// Takes fields from a JSON array in turn, and throws if one is not what it may be.
class Reader {
 public:
  explicit Reader(const json& array) : array_(array) {}

  template <typename Number>
  void operator()(Number& field, Range range) {
    const json& value = next();
    require(value.is_number_integer());
    const auto number = value.get<std::int64_t>();
    require(number >= range.least && number <= range.most);
    field = static_cast<Number>(number);
  }

  void operator()(double& field, Seconds /*rule*/) { field = std::max(next().get<double>(), 0.0); }

  void operator()(std::string& field, Words rule) { field = tidy(next().get<std::string>(), rule); }

  void operator()(std::map<std::string, std::string>& field, Words rule) {
    for (const auto& [name, value] : next().get<std::map<std::string, std::string>>()) {
      field[tidy(name, rule)] = tidy(value, rule);
    }
  }

  void operator()(std::string& field, Address /*rule*/) {
    field = next().get<std::string>();
    require(field.empty() || (is_address(field) && field == tidy(field, kName)));
  }

  void operator()(auto& field, Anything /*rule*/) { next().get_to(field); }

 private:
  static void require(bool condition) {
    if (!condition) throw Malformed();
  }
  static std::string tidy(const std::string& words, Words rule) {
    return text::printable(std::string_view(words).substr(0, rule.longest));
  }
  const json& next() { return array_.at(at_++); }

  const json& array_;
  std::size_t at_ = 0;
};

template <std::size_t... kKinds>
Message blank(std::size_t kind, std::index_sequence<kKinds...> /*all*/) {
  Message message;
  ((kind == kKinds ? void(message.emplace<kKinds>()) : void()), ...);
  return message;
}

}  // namespace

std::string encode(const Letter& letter) {
  json array = json::array({letter.message.index(), letter.from});
  const auto write = [&](const auto& field, auto /*rule*/) { array.push_back(field); };
  std::visit([&](auto message) { fields(message, write); }, letter.message);
  return array.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::optional<Letter> decode(std::string_view bytes) {
  constexpr auto kKinds = std::variant_size_v<Message>;
  try {
    const json array = json::parse(bytes);
    Reader read(array);
    std::size_t kind = 0;
    read(kind, Range{0, kKinds - 1});
    Letter letter{blank(kind, std::make_index_sequence<kKinds>())};
    read(letter.from, kName);
    std::visit([&](auto& message) { fields(message, read); }, letter.message);
    return letter;
  } catch (const json::exception&) {
    return std::nullopt;
  } catch (const Malformed&) {
    return std::nullopt;
  }
}

std::string make_token() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

namespace key {

std::string inbox(std::int64_t ticket) { return fmt::format("accel/inbox/{}", ticket); }
std::string news(std::int64_t number) { return fmt::format("accel/news/{}", number); }
std::string answer(const std::string& token) { return "accel/answer/" + token; }
std::string place(const std::string& token) { return "accel/place/" + token; }
std::string outcome(int attempt, int launcher) {
  return fmt::format("accel/outcome/{}/{}", attempt, launcher);
}

}  // namespace key
}  // namespace accel::rendezvous
