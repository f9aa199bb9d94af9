#include "supervise/saves/activity.hpp"

#include <algorithm>
#include <utility>

#include "base/network.hpp"
#include "base/text.hpp"

namespace accel::supervise {
namespace {

/// How long a save may pause between two of its files, or an upload between two of its parts.
constexpr double kLongestGap = 2;
/// How long a file of unknown use may stay open and unchanged before it counts as merely held.
constexpr double kLongestStall = 5;
/// A process that writes this many bytes a second to files is doing more than logging.
constexpr double kBulkRate = 64 << 10;
/// The same for the bytes that wait in a connection, or pass through it between two looks.
constexpr std::uint64_t kBulkSent = 16 << 10;
/// An upload sends at least this many times more than it receives.
constexpr std::uint64_t kOneWay = 4;

std::uint64_t growth(std::uint64_t& last, std::uint64_t current) {
  return current - std::min(current, std::exchange(last, current));
}

}  // namespace

void Activity::note(const std::string& what, double seconds) {
  if (seconds <= 0) return;
  // A sign that names nothing keeps the name that an earlier sign of the same save gave.
  if (!what.empty() || saving().empty()) saving_ = what.empty() ? "writing files" : what;
  saving_until_ = std::max(saving_until_, now() + seconds);
}

void Activity::sample(pid_t pid) {
  constexpr double kInterval = 0.5;
  if (now() - counters_[pid].read_at >= kInterval) count_writes(pid, 0, /*alert=*/false);
}

void Activity::look(pid_t root, Stage stage, Connections& connections) {
  const bool alert = has_looked_ && (stage == Stage::finishing || !saving().empty());
  has_looked_ = true;
  has_checkpoint_open_ = false;
  for (const pid_t pid : tree_of(root)) {
    const OpenFiles open = open_files_of(pid);
    look_at_sockets(open.sockets, stage, connections);
    look_at_files(pid, open.written, stage, alert);
  }
}

void Activity::look_at_files(pid_t pid, const std::vector<WrittenFile>& files, Stage stage,
                             bool alert) {
  std::uint64_t logged = 0;
  bool writes_unknown = false;
  for (const WrittenFile& file : files) {
    const std::string what = "writing " + text::escaped(file.path);
    if (file.use == FileUse::checkpoint) {
      has_checkpoint_open_ = true;
      note(what, kLongestGap);
    } else if (file.use == FileUse::log ||
               (file.use == FileUse::records && stage == Stage::training)) {
      logged += growth(log_positions_[{pid, file.path}], file.position);
    } else {
      const bool waits_for_disk = file.use != FileUse::records && process_state(pid) == 'D';
      const double left = waits_for_disk ? kLongestGap : kLongestStall - file.unchanged_for;
      note(what, left);
      has_checkpoint_open_ |= left > 0 && file.use == FileUse::binary;
      writes_unknown |= left > 0 && file.use == FileUse::unknown;
    }
  }
  count_writes(pid, logged, alert);
  has_checkpoint_open_ |= writes_unknown && now() < wrote_bulk_at_ + kLongestGap;
}

/// Finds the files that were opened and closed again since the last call. While `alert`, a small
/// one counts too.
void Activity::count_writes(pid_t pid, std::uint64_t logged, bool alert) {
  const WriteCounts counts = write_counts(pid);
  Counters& last = counters_[pid];
  const double since = std::exchange(last.read_at, now());
  // One counter includes pipes and sockets, and the other rounds up to whole pages.
  const std::uint64_t written = std::min(growth(last.counts.bytes, counts.bytes),
                                         growth(last.counts.storage_bytes, counts.storage_bytes));
  if (since == 0 || written <= logged) return;
  const bool in_bulk =
      static_cast<double>(written - logged) >= kBulkRate * std::max(1.0, now() - since);
  if (in_bulk) wrote_bulk_at_ = now();
  if (in_bulk || (alert && logged == 0)) note("", kLongestGap);
}

void Activity::look_at_sockets(const std::vector<ino_t>& sockets, Stage stage,
                               Connections& connections) {
  for (const ino_t socket : sockets) {
    const Connection* connection = connections.find(socket);
    if (!connection) continue;
    // At the first look, all that a connection has ever carried counts as its last part.
    Transfer& transfer = transfers_[socket];
    if (const std::uint64_t part = growth(transfer.bytes, connection->sent + connection->queued))
      transfer.in_bulk = part >= kBulkSent || connection->queued >= kBulkSent;
    const bool counts = transfer.in_bulk || stage == Stage::finishing;
    const bool one_way = transfer.bytes > kOneWay * connection->received;
    const bool waits_for_server = transfer.in_bulk && connection->awaits_reply;
    const double left =
        (waits_for_server ? kLongestServerWait : kLongestGap) - connection->quiet_for;
    if (counts && one_way && left > 0 && connections.leaves_job(*connection)) {
      note("uploading to " + endpoint_text(connection->address, connection->port),
           std::min(left, kLongestGap));
    }
  }
}

}  // namespace accel::supervise
