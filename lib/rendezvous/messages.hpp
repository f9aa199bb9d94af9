// What launchers leave for one another in the store, and under which keys.
//
// The launcher that hosts the store also coordinates. Every launcher, that one included, posts
// letters to one inbox, which only the coordinator reads, and follows one list of news, which only
// the coordinator writes. So each does a fixed amount of work to meet, and all see one order.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

namespace accel::rendezvous {

inline constexpr int kProtocol = 1;

/// Under `key::kGreeting`: whose store this is.
struct Greeting {
  int protocol = kProtocol;
  std::string token;
  std::string name;  ///< "machine 0 (node-a)"
};

/// A letter that asks for admission.
struct Hello {
  std::string run_id;
  std::string host_name;
  int launchers = 1;
  int index = 0;
  bool on_arrival = false;
  bool shares_machine = false;  ///< Whether it is one of a scheduler's several tasks on a machine.
  int local_ranks = 1;
  int total_ranks = 0;
  std::map<std::string, std::string> common;
  std::string dialled;  ///< The address at which it reached the store.
  std::string address;  ///< The one that it did so from, unless the user chose another.
  bool chosen = false;
};

/// Under `key::answer`.
struct Answer {
  std::string refusal;  ///< Empty for an admission.
  std::int64_t next_news = 0;
  double heartbeat_timeout = 0;
};

/// A letter that asks to start the next attempt.
struct Ready {
  int port = 0;         ///< Reserved for the workers' store, should this launcher have rank 0.
  double patience = 0;  ///< The seconds that it will wait.
};

/// A letter that shows life, and describes one of its sender's connections to the store.
struct Beat {
  std::string dialled;
  std::string address;
  int port = 0;
};

/// A letter that the store's host posts in the name of a launcher whose connection has closed.
struct Vanished {};

/// A letter that is passed on as news.
struct Notice {
  int launcher = 0;
  std::string text;
};

/// As a letter: the outcome is under `key::outcome`. As news: all of them are.
struct Concluded {};

/// As a letter: the launcher leaves, for this reason. As news: the job is over.
struct End {
  int code = 0;
  std::string why;
};

/// News of who is missing.
struct Waiting {
  std::string text;
};

/// News that each launcher's Place is under `key::place`.
struct Met {};

struct Place {
  int index = 0;
  int world_size = 1;
  int first_rank = 0;
  int machines = 1;
  int machine_rank = 0;
  int first_local_rank = 0;
  int local_world_size = 1;
  int master_port = 0;
  std::string master_addr;  ///< Empty for the reader's own address.
  /// For a launcher that reached the store over loopback while others did not: the address that one
  /// of those dialled, and its own.
  std::string outside_dialled;
  std::string outside_address;
  std::string store_name;  ///< The Greeting's name, now that all have their numbers.
};

using Message = std::variant<Greeting, Hello, Answer, Ready, Beat, Notice, Concluded, End, Waiting,
                             Met, Place, Vanished>;

struct Letter {
  Message message;
  std::string from;  ///< A launcher's token; empty for the coordinator.
};

std::string encode(const Letter& letter);
/// None for bytes that are not a letter, or hold values out of range. Texts come back safe to
/// print, but for a Notice's.
std::optional<Letter> decode(std::string_view bytes);

template <typename Kind>
std::optional<Kind> decode_as(std::string_view bytes) {
  const auto letter = decode(bytes);
  const Kind* message = letter ? std::get_if<Kind>(&letter->message) : nullptr;
  return message ? std::optional(*message) : std::nullopt;
}

/// A random name for this launcher.
std::string make_token();

namespace key {

inline constexpr auto kGreeting = "accel/greeting";
inline constexpr auto kTickets = "accel/tickets";  ///< Counts the inbox's slots.
inline constexpr auto kPulse = "accel/pulse";      ///< Grows while the coordinator lives.

std::string inbox(std::int64_t ticket);
std::string news(std::int64_t number);
std::string answer(const std::string& token);
std::string place(const std::string& token);
std::string outcome(int attempt, int launcher);

}  // namespace key
}  // namespace accel::rendezvous
