// What launchers leave for one another in the store, and under which keys.
//
// The launcher that hosts the store also coordinates. Every launcher, that one included, posts
// messages to one inbox, which only the coordinator reads, and follows one list of broadcasts,
// which only the coordinator writes. So each does a fixed amount of work to meet, and all see one
// order.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "plan/job.hpp"
#include "protocol/notice.hpp"
#include "protocol/report.hpp"
#include "rendezvous/program.hpp"

namespace accel::rendezvous {

using analysis::AttemptContext;
using analysis::RestartDecision;
using protocol::Idleness;
using protocol::Notice;

inline constexpr int kProtocol = 7;
inline constexpr auto kGarbled = "it sent something that accel cannot read";

/// Under `key::kGreeting`: whose store this is.
struct Greeting {
  static constexpr auto kType = "greeting";

  int protocol = kProtocol;
  std::string token;
  std::string name;  ///< "machine 0 (node-a)"
};

/// The latest attempt, as a store knows it.
struct Round {
  std::string id;  ///< Unlike its number, this differs from that of any other store's attempt.
  int attempt = -1;
  int restarts = 0;
  int launchers = 0;
  int store_seat = -1;  ///< The seat of the store's host; -1 if that launcher has none.
  bool running = false;
  int verdicts = 0;       ///< Given through this store.
  std::string record_id;  ///< The id of the job, as `accel ps` shows it.
};

/// What a launcher knows of the job from a store that it has lost.
struct History {
  std::string store;  ///< The token of its host.
  Round round;
  int seat = -1;
  bool ranks_run = false;  ///< Whether this launcher's ranks of that attempt have yet to end.
  bool host_left = false;  ///< Whether the store's host said goodbye, so that its ranks have ended.
};

/// Asks for admission.
struct Hello {
  static constexpr auto kType = "join";

  std::string job_id;
  std::string host_name;
  Program program;
  int launchers = 1;  ///< At most.
  int min_machines = 1;
  int fixed_launchers = 0;  ///< As in ClusterSpec.
  double last_call = 0;
  int max_restarts = 0;
  int index = 0;
  bool on_arrival = false;
  bool shares_machine = false;  ///< Whether it is one of a scheduler's several tasks on a machine.
  int local_ranks = 1;
  int total_ranks = 0;
  std::map<std::string, std::string> common;
  std::string dialled;  ///< The address at which it reached the store.
  std::string address;  ///< The one that it did so from, unless the user chose another.
  bool chosen = false;
  std::string former_token;
  History history;
  text::Strings devices;  ///< Those of plan::Devices::identities.
  bool exclusive = false;
  std::string refusal;  ///< Why it will not take part, if so.
  int refusal_code = 0;
  std::string
      record_id;  ///< The id that the job gets, if this launcher is the first to host its store.
};

/// Under `key::answer`.
struct Answer {
  static constexpr auto kType = "admission";

  std::string refusal;  ///< Empty for an admission.
  std::int64_t next_broadcast = 0;
  double heartbeat_timeout = 0;
  Round round;
  bool dropped = false;  ///< Replaces an admission, once the launcher has been given up for lost.
};

/// Offers to take part in the next attempt, or sits it out.
struct Ready {
  static constexpr auto kType = "ready";

  int port = 0;        ///< Reserved for the workers' store, should this launcher have rank 0.
  double timeout = 0;  ///< The seconds that it will wait.
  int verdicts = 0;    ///< That it has seen. An offer that crossed one on its way is void.
  std::string fault;
};

/// Shows life, and describes one of its sender's connections to the store.
struct Heartbeat {
  static constexpr auto kType = "keep_alive";

  std::string dialled;
  std::string address;
  int port = 0;
  std::string process;  ///< The abstract socket name that its sender holds until it exits.
  std::int64_t next_broadcast = 0;  ///< Its sender has read all broadcasts before this one.
};

/// What the store's host posts in the name of a launcher whose connection has closed. It also
/// stands in for the outcome of one that is lost.
struct Vanished {
  static constexpr auto kType = "vanished";

  /// Whether its ranks are known to be gone. A connection may also be reset while they run on.
  bool ranks_ended = false;
};

/// In the inbox: the outcome is under `key::outcome`. As a broadcast: all of them are.
struct Concluded {
  static constexpr auto kType = "concluded";

  AttemptContext circumstances;
};

/// The same for the outcomes so far, of an attempt that goes on.
struct Shared {
  static constexpr auto kType = "shared";
};

/// From the store's host, and then to all: what it makes of those is under `key::verdict`.
struct Judged {
  static constexpr auto kType = "judged";

  bool final = false;
  RestartDecision ruling;
  int culprit = -1;  ///< The launcher whose rank caused the failure, by its index; or -1.
};

/// A question to all other launchers, each of which answers under `key::reply`.
struct Question {
  static constexpr auto kType = "question";

  protocol::Envelope request;
  std::string token;
  int launcher = 0;
};

/// In the inbox: the launcher leaves, for this reason. As a broadcast: the job is over.
struct End {
  static constexpr auto kType = "end";

  int code = 0;
  std::string why;
  bool only_store = false;  ///< Its host leaves, and the job may go on through another.
  bool ends_job = false;    ///< True if the job is to end even if it could do without the launcher.
};

/// Broadcasts who is missing.
struct Waiting {
  static constexpr auto kType = "waiting";

  std::string text;
};

/// Broadcasts who has come, gone or sits out.
struct Change {
  static constexpr auto kType = "change";

  std::string text;
};

/// Broadcasts that the Place of each launcher that takes part is under `key::place`.
struct Met {
  static constexpr auto kType = "attempt_started";

  Round round;
};

/// Its `master_addr` is empty for the reader's own address.
struct Place : plan::Membership {
  static constexpr auto kType = "place";

  int index = 0;
  /// For a launcher that reached the store over loopback while others did not: the address that one
  /// of those dialled, and its own.
  std::string outside_dialled;
  std::string outside_address;
  std::string store_name;  ///< The Greeting's name, now that all have their numbers.
  int store_seat = 0;      ///< -1 if the store's host is a spare.
};

using Body = std::variant<Greeting, Hello, Answer, Ready, Heartbeat, Notice, Concluded, End,
                          Waiting, Met, Place, Vanished, Shared, Question, Judged, Change>;

struct Message {
  Body body;
  std::string from;  ///< A launcher's token; empty for the coordinator.
};

std::string encode(const Message& message);
/// None for bytes that are not a message, or hold values out of range. Texts come back safe to
/// print.
std::optional<Message> decode(std::string_view bytes);

template <typename Kind>
std::optional<Kind> decode_as(std::string_view bytes) {
  const auto message = decode(bytes);
  const Kind* body = message ? std::get_if<Kind>(&message->body) : nullptr;
  return body ? std::optional(*body) : std::nullopt;
}

namespace key {

inline constexpr auto kGreeting = "accel/greeting";
inline constexpr auto kTickets = "accel/tickets";  ///< Counts the inbox's slots.
inline constexpr auto kPulse = "accel/pulse";      ///< Grows while the coordinator lives.

std::string inbox(std::int64_t ticket);
std::string broadcast(std::int64_t number);
std::string answer(const std::string& token);
std::string place(const std::string& token);
/// Set by a launcher that is going down by force, once it has killed its ranks.
std::string killed(const std::string& token);
std::string outcome(int attempt, int launcher);
std::string verdict(int attempt, bool final);
std::string host(int attempt, int launcher);
std::string reply(const std::string& token, int launcher);

}  // namespace key
}  // namespace accel::rendezvous
