#include "supervise/saves/activity.hpp"

#include <algorithm>
#include <utility>

#include "base/network.hpp"
#include "base/text.hpp"

namespace accel::supervise {
namespace {

/// How long a save may pause between two of its files, or an upload between two of its parts.
constexpr double kLongestGap = 2;
/// An open file that is not named like a checkpoint stops counting as a save once it has been
/// unchanged for this many seconds.
constexpr double kLongestStall = 5;
/// A process that writes this many bytes a second to files is doing more than logging.
constexpr double kBulkRate = 64 << 10;
/// A connection carries more than logging if this many bytes are queued in it, or pass through it
/// between two scans.
constexpr std::uint64_t kBulkSent = 16 << 10;
/// An upload sends at least this many times more than it receives.
constexpr std::uint64_t kOneWay = 4;

/// Returns by how much a counter has grown since `last`, and updates `last`.
std::uint64_t growth(std::uint64_t& last, std::uint64_t current) {
  return current - std::min(current, std::exchange(last, current));
}

}  // namespace

/// Counts the process as saving for the next `seconds`. `what` describes the save, if that is
/// known.
void Activity::mark_saving(const std::string& what, double seconds) {
  if (seconds <= 0) return;
  // An empty `what` does not replace the description of a save that is already under way.
  if (!what.empty() || saving().empty()) saving_ = what.empty() ? "writing files" : what;
  saving_until_ = std::max(saving_until_, now() + seconds);
}

void Activity::sample(pid_t pid) {
  constexpr double kInterval = 0.5;
  if (now() - counters_[pid].read_at >= kInterval)
    count_writes(pid, 0, /*count_small_writes=*/false);
}

void Activity::look(pid_t root, Stage stage, Connections& connections) {
  const bool count_small_writes = has_scanned_ && (stage == Stage::finishing || !saving().empty());
  has_scanned_ = true;
  has_checkpoint_open_ = false;
  for (const pid_t pid : tree_of(root)) {
    const OpenFiles open = open_files_of(pid);
    scan_sockets(open.sockets, stage, connections);
    scan_files(pid, open.written, stage, count_small_writes);
  }
}

void Activity::scan_files(pid_t pid, const std::vector<WrittenFile>& files, Stage stage,
                          bool count_small_writes) {
  std::uint64_t logged = 0;
  bool writes_unknown = false;
  for (const WrittenFile& file : files) {
    const std::string what = "writing " + text::escaped(file.path);
    if (file.use == FileUse::checkpoint) {
      has_checkpoint_open_ = true;
      mark_saving(what, kLongestGap);
    } else if (file.use == FileUse::log ||
               (file.use == FileUse::records && stage == Stage::training)) {
      logged += growth(log_positions_[{pid, file.path}], file.position);
    } else {
      const bool waits_for_disk = file.use != FileUse::records && process_state(pid) == 'D';
      const double left = waits_for_disk ? kLongestGap : kLongestStall - file.unchanged_for;
      mark_saving(what, left);
      has_checkpoint_open_ |= left > 0 && file.use == FileUse::binary;
      writes_unknown |= left > 0 && file.use == FileUse::unknown;
    }
  }
  count_writes(pid, logged, count_small_writes);
  has_checkpoint_open_ |= writes_unknown && now() < wrote_bulk_at_ + kLongestGap;
}

/// Detects, from the process's write counters, files that were opened and closed again since the
/// last call. `logged` is the number of bytes that went to log files meanwhile, which are no save.
void Activity::count_writes(pid_t pid, std::uint64_t logged, bool count_small_writes) {
  const WriteCounts counts = write_counts(pid);
  Counters& last = counters_[pid];
  const double since = std::exchange(last.read_at, now());
  // Both counters overstate: `bytes` includes pipes and sockets, and `storage_bytes` rounds up to
  // whole pages. The smaller increase is the better estimate of what was written to files.
  const std::uint64_t written = std::min(growth(last.counts.bytes, counts.bytes),
                                         growth(last.counts.storage_bytes, counts.storage_bytes));
  if (since == 0 || written <= logged) return;
  const bool in_bulk =
      static_cast<double>(written - logged) >= kBulkRate * std::max(1.0, now() - since);
  if (in_bulk) wrote_bulk_at_ = now();
  if (in_bulk || (count_small_writes && logged == 0)) mark_saving("", kLongestGap);
}

void Activity::scan_sockets(const std::vector<ino_t>& sockets, Stage stage,
                            Connections& connections) {
  for (const ino_t socket : sockets) {
    const Connection* connection = connections.find(socket);
    if (!connection) continue;
    // In the first scan of a connection, everything that it has ever sent counts as newly sent.
    Transfer& transfer = transfers_[socket];
    if (const std::uint64_t part = growth(transfer.bytes, connection->sent + connection->queued))
      transfer.in_bulk = part >= kBulkSent || connection->queued >= kBulkSent;
    const bool counts = transfer.in_bulk || stage == Stage::finishing;
    const bool one_way = transfer.bytes > kOneWay * connection->received;
    const bool waits_for_server = transfer.in_bulk && connection->awaits_reply;
    const double left =
        (waits_for_server ? kLongestServerWait : kLongestGap) - connection->quiet_for;
    if (counts && one_way && left > 0 && connections.leaves_job(*connection)) {
      mark_saving("uploading to " + endpoint_text(connection->address, connection->port),
                  std::min(left, kLongestGap));
    }
  }
}

}  // namespace accel::supervise
