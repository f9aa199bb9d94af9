// The messages that the launchers of one job exchange through the rendezvous store.
//
// The launcher that hosts the store also runs the coordinator. Every launcher, the host included,
// posts messages to one inbox, which only the coordinator reads. Every launcher also follows one
// list of broadcasts, which only the coordinator writes. So a launcher's work does not grow with
// the size of the job, and all launchers see events in the same order.
//
// One attempt goes like this. lib/rendezvous/store/keys.hpp says where each message is stored.
//
//   launcher                         coordinator
//            <-- Greeting
//            --> Join
//            <-- Admission
//            --> Offer
//            <-- Assignment, RoundStarted       once enough launchers have offered
//            --> Concluded                      once the launcher's ranks have ended
//            <-- AllConcluded                   the store's host then judges the outcomes
//            <-- Judged                         the next Offer follows, or Leave
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "analysis/restart.hpp"
#include "plan/job.hpp"
#include "protocol/notice.hpp"

namespace accel::protocol {

/// Launchers work together only if they have the same version. Raise it when a message changes.
inline constexpr int kRendezvousVersion = 7;

/// A launcher that cannot reach the rendezvous store kills its ranks within this fraction of
/// --heartbeat_timeout. The coordinator waits for the whole timeout before it has new ranks
/// started, so old and new ranks never run at once.
inline constexpr double kLeaseShare = 0.75;

/// Returns the seconds between two KeepAlive messages of a launcher.
double keep_alive_interval(double heartbeat_timeout);

// Structs that are used as fields of the messages below.

/// Identifies what a launcher runs. It leaves out what may differ between the machines of one job,
/// such as the interpreter. Code and arguments may hold secrets, so only their digests are sent.
struct ProgramIdentity {
  std::string role;  ///< The value of --role.
  std::string name;  ///< "train.py", a module's name, or "inline code".
  std::string path;  ///< The absolute path of a script or of a module's file; otherwise empty.
  /// A digest of the code. It is empty for an installed module and for a compiled program.
  std::string code;
  std::string arguments;  ///< A digest of the program's arguments.
  std::string context;    ///< A digest of the working folder and the variables from --env.

  ACCEL_FIELDS(ProgramIdentity, role, name, path, code, arguments, context)
};

/// Describes the job's latest attempt (one run of all ranks), which may be running or over.
struct Round {
  /// Names the attempt uniquely. The number does not, since two stores may each start an attempt 3.
  std::string id;
  int attempt = -1;  ///< The attempt's number, or -1 before the first attempt.
  int restarts = 0;
  int launchers = 0;  ///< How many launchers take part. Their indexes count from 0.
  /// The index of the launcher that hosts the store, or -1 if it runs no ranks in this attempt.
  int store_index = -1;
  bool running = false;
  /// How many attempts have ended with a Report since the current rendezvous store was started.
  int verdicts = 0;
  std::string job_id;  ///< The id of the job, as `accel ps` shows it.

  bool is_valid() const;

  ACCEL_FIELDS(Round, id, attempt, restarts, launchers, store_index, running, verdicts, job_id)
};

/// What a launcher remembers of the job after it loses the rendezvous store. It sends this in its
/// Join to a new store, whose coordinator then continues the job instead of starting afresh.
struct History {
  /// The id (see StoreMessage::from) of the launcher that hosted the lost store.
  std::string store;
  Round round;
  int index = -1;          ///< The launcher's index in `round`, or -1 if it did not take part.
  bool ranks_run = false;  ///< True if the launcher's ranks of that attempt have not ended yet.
  bool host_left = false;  ///< True if the store's host sent Leave, so its own ranks have ended.

  ACCEL_FIELDS(History, store, round, index, ranks_run, host_left)
};

// Messages that a launcher sends to the coordinator, through the coordinator's inbox in the store.
// A Notice (notice.hpp) is sent the same way.

/// Asks the coordinator to admit the sender to the job. The answer is an Admission.
struct Join {
  static constexpr auto kType = "join";

  std::string run_id;  ///< The user's --rdzv_id, which is "none" by default.
  /// The id that `accel ps` will show, if the sender is the first to host the job's store.
  std::string job_id;
  std::string host_name;
  ProgramIdentity program;
  int max_launchers = 1;
  int min_machines = 1;
  /// The number of launchers in a job that none can join later. It is 0 if more may come.
  int fixed_launchers = 0;
  double last_call = 0;  ///< The seconds to wait for more machines once there are enough.
  int max_restarts = 0;
  int requested_index = 0;  ///< The sender's --machine_rank, or its task number under a scheduler.
  /// True for the c10d backend, which numbers the launchers as they arrive. `requested_index` is
  /// then only a preference.
  bool c10d = false;
  bool shares_machine = false;  ///< True if a scheduler starts several launchers on each machine.
  int local_ranks = 1;
  int total_ranks = 0;  ///< The user's --num_processes, or 0 if the total is not fixed.
  /// Further settings, by name, that must be the same on all machines.
  std::map<std::string, std::string> common_settings;
  std::string store_address;    ///< The address at which the sender reached the store.
  std::string address;          ///< The sender's end of that connection, or its --local_addr.
  bool has_local_addr = false;  ///< True if `address` comes from --local_addr.
  /// The sender's id (see StoreMessage::from) in its previous connection, if it had one.
  std::string former_token;
  History history;
  /// A name for each GPU that this launcher sees, by which the launchers that share a machine
  /// divide its GPUs among their ranks.
  text::Strings devices;
  /// True if two ranks on one of those GPUs are certainly a mistake, and so an error.
  bool exclusive = false;
  std::string refusal;   ///< If not empty, the sender will not start, for this reason.
  int refusal_code = 0;  ///< The exit code that goes with `refusal`.

  bool is_valid() const;

  ACCEL_FIELDS(Join, run_id, job_id, host_name, program, max_launchers, min_machines,
               fixed_launchers, last_call, max_restarts, requested_index, c10d, shares_machine,
               local_ranks, total_ranks, common_settings, store_address, address, has_local_addr,
               former_token, history, devices, exclusive, refusal, refusal_code)
};

/// Tells the coordinator that the sender is ready for the next attempt, or why it is not.
struct Offer {
  static constexpr auto kType = "offer";

  /// A port that the sender has reserved as MASTER_PORT, in case it gets rank 0.
  int port = 0;
  double timeout = 0;  ///< How many more seconds the sender will wait for the other machines.
  /// How many attempts the sender has seen end (Round::verdicts). From this the coordinator
  /// recognises, and ignores, an offer that was made before the latest attempt ended.
  int verdicts = 0;
  std::string fault;  ///< If not empty, the sender failed its health check, for this reason.

  bool is_valid() const;

  ACCEL_FIELDS(Offer, port, timeout, verdicts, fault)
};

/// A launcher's heartbeat to the coordinator. It also describes one of the sender's connections to
/// the store, so that the store's host can notice at once when that connection closes.
struct KeepAlive {
  static constexpr auto kType = "keep_alive";

  std::string store_address;  ///< The store's end of the connection.
  std::string address;        ///< The sender's end of the connection, together with `port`.
  int port = 0;
  /// The name of an abstract Unix socket that the sender holds until it exits. On the sender's own
  /// machine, the name shows whether the sender is alive.
  std::string liveness_socket;
  std::int64_t next_broadcast = 0;  ///< The sender has read all broadcasts before this one.

  bool is_valid() const;

  ACCEL_FIELDS(KeepAlive, store_address, address, port, liveness_socket, next_broadcast)
};

/// Tells the coordinator that the sender's ranks have ended, and that the sender has written how
/// they ended (an analysis::Outcome) to the store.
struct Concluded {
  static constexpr auto kType = "concluded";
};

/// Tells the coordinator that the sender has written the present state of its ranks (an
/// analysis::Outcome) to the store, so that a suspected hang can be analysed.
struct OutcomeShared {
  static constexpr auto kType = "outcome_shared";
};

/// Tells the coordinator that the sender leaves the job. The sender's ranks have ended.
struct Leave {
  static constexpr auto kType = "leave";

  int code = 0;  ///< The sender's exit code.
  std::string why;
  bool ends_job = false;  ///< True if the job is to end even if it could do without the sender.

  bool is_valid() const;

  ACCEL_FIELDS(Leave, code, why, ends_job)
};

/// Tells the coordinator that a launcher's connection to the store has closed. The store's host
/// posts this in that launcher's name. The coordinator also writes it to the store in place of the
/// analysis::Outcome that a lost launcher never delivered.
struct Disconnected {
  static constexpr auto kType = "disconnected";

  /// True if the launcher's ranks are known to be gone. The network may also reset a connection
  /// while the ranks keep running.
  bool ranks_ended = false;

  ACCEL_FIELDS(Disconnected, ranks_ended)
};

// From a launcher to all launchers. The coordinator takes these from the inbox and broadcasts them.

/// From the launcher that hosts the store: it has analysed what happened to the ranks of all
/// machines, and has written its verdict to the store for the other launchers to read.
struct Judged {
  static constexpr auto kType = "judged";

  /// True if the verdict is the Report that ends the attempt, and false if it is a HangWarning.
  bool final = false;
  analysis::RestartDecision restart;
  int culprit = -1;  ///< The index of the launcher whose rank caused the failure, or -1.

  ACCEL_FIELDS(Judged, final, restart, culprit)
};

/// Lets any launcher put a request, such as for status, to all other launchers of the running
/// attempt. Each of them writes its reply to the store.
struct PeerRequest {
  static constexpr auto kType = "peer_request";

  Envelope request;  ///< One of the requests of control.hpp.
  std::string id;    ///< A random string that is part of the store keys of the replies.
  int launcher = 0;  ///< The sender's index in the attempt, or -1 if it runs no ranks in it.

  ACCEL_FIELDS(PeerRequest, request, id, launcher)
};

// From the coordinator to one launcher, under a key that the launcher reads.

/// Tells any launcher that connects whose store this is. Every release must be able to read it.
struct Greeting {
  static constexpr auto kType = "greeting";

  int version = 0;    ///< The host's kRendezvousVersion.
  std::string token;  ///< The host's id; see StoreMessage::from.
  std::string name;   ///< The host's name for messages: "machine 0 (node-a)".

  ACCEL_FIELDS(Greeting, version, token, name)
};

/// The coordinator's answer to a Join.
struct Admission {
  static constexpr auto kType = "admission";

  std::string refusal;  ///< If not empty, the launcher is turned away, for this reason.
  /// The position in the coordinator's list of broadcasts at which the launcher is to start
  /// reading.
  std::int64_t next_broadcast = 0;
  /// The --heartbeat_timeout of the launcher that hosts the store. All launchers use this value.
  double heartbeat_timeout = 0;
  Round round;
  /// The coordinator overwrites a launcher's Admission, with this set, when it declares that
  /// launcher lost.
  bool dropped = false;

  bool is_valid() const { return next_broadcast >= 0 && round.is_valid(); }

  ACCEL_FIELDS(Admission, refusal, next_broadcast, heartbeat_timeout, round, dropped)
};

/// Gives one launcher its ranks in a new attempt. An empty `master_addr` means that rank 0 is on
/// the receiver's machine, and that the receiver is to fill in its own address.
struct Assignment : plan::Membership {
  static constexpr auto kType = "assignment";

  int index = 0;  ///< The receiver's index among the attempt's launchers.
  /// These two are set if the receiver reached the store over loopback and another launcher did
  /// not. They are that launcher's Join::store_address and Join::address, from which the receiver
  /// works out an address of its own that other machines can reach.
  std::string peer_store_address;
  std::string peer_address;
  std::string store_name;  ///< Replaces Greeting::name, now that the launchers have indexes.
  /// The index of the launcher that hosts the store, or -1 if it runs no ranks in this attempt.
  int store_index = 0;

  bool is_valid() const;

  ACCEL_FIELDS(Assignment, attempt, restarts, index, world_size, first_rank, machines, machine_rank,
               first_local_rank, local_world_size, master_port, master_addr, peer_store_address,
               peer_address, store_name, store_index, devices, machine_devices)
};

// From the coordinator to all launchers, as broadcasts.

/// A line for the user that says which machines the rendezvous is waiting for.
struct Waiting {
  static constexpr auto kType = "waiting";

  std::string text;

  ACCEL_FIELDS(Waiting, text)
};

/// A line for the user that names a machine that has arrived, has left or is running no ranks.
struct MembershipChange {
  static constexpr auto kType = "membership_change";

  std::string text;

  ACCEL_FIELDS(MembershipChange, text)
};

/// A new attempt starts. Each launcher that takes part finds its Assignment in the store.
struct RoundStarted {
  static constexpr auto kType = "round_started";

  Round round;

  bool is_valid() const { return round.is_valid(); }

  ACCEL_FIELDS(RoundStarted, round)
};

/// Every launcher that still has ranks has written their state to the store and sent OutcomeShared.
/// The launcher that hosts the store is now to work out why the job hangs, and to send Judged.
struct AllShared {
  static constexpr auto kType = "all_shared";
};

/// Every launcher of the attempt has reported that its ranks ended (Concluded), or is lost. The
/// launcher that hosts the store is now to work out why the attempt ended, and to send Judged.
struct AllConcluded {
  static constexpr auto kType = "all_concluded";

  analysis::AttemptContext context;

  ACCEL_FIELDS(AllConcluded, context)
};

/// The store's host leaves the job. The other launchers may go on, if they find a new store.
struct StoreClosing {
  static constexpr auto kType = "store_closing";

  std::string why;

  ACCEL_FIELDS(StoreClosing, why)
};

/// The job cannot go on. Every launcher is to stop its ranks and exit with `code`.
struct JobAborted {
  static constexpr auto kType = "job_aborted";

  int code = 0;
  std::string why;

  bool is_valid() const;

  ACCEL_FIELDS(JobAborted, code, why)
};

using StoreBody =
    std::variant<Join, Offer, KeepAlive, Notice, Concluded, OutcomeShared, Leave, Disconnected,
                 Judged, PeerRequest, Greeting, Admission, Assignment, Waiting, MembershipChange,
                 RoundStarted, AllShared, AllConcluded, StoreClosing, JobAborted>;

/// One of the messages above, with its sender.
struct StoreMessage {
  StoreBody body;
  /// The sender's token, or empty for the coordinator. A token is a random text that a launcher
  /// makes anew each time it connects to a store.
  std::string from;
};

/// Returns the bytes to write to the store: a JSON Envelope whose body has the extra field "from".
std::string to_store(const StoreMessage& message);

/// Parses what `to_store` wrote. Returns nothing if `bytes` are not a message, or hold values that
/// are out of range. The strings in the result are bounded in length and safe to print.
std::optional<StoreMessage> from_store(std::string_view bytes);

/// Like `from_store`, but also returns nothing if the message is not a `Message`.
template <typename Message>
std::optional<Message> from_store_as(std::string_view bytes) {
  const auto message = from_store(bytes);
  const Message* body = message ? std::get_if<Message>(&message->body) : nullptr;
  return body ? std::optional(*body) : std::nullopt;
}

}  // namespace accel::protocol
