// Decides whether a process is saving files, such as a checkpoint, or uploading them. It reads only
// what the kernel keeps anyway: open files, write counters and TCP statistics.
#pragma once

#include <map>
#include <string>

#include "base/events.hpp"
#include "base/process_tree.hpp"
#include "supervise/saves/connections.hpp"
#include "supervise/saves/open_files.hpp"

namespace accel::supervise {

/// The seconds between two scans of a process whose save accel may have to wait for.
inline constexpr double kScanInterval = 0.1;
/// accel does not tell the user about a wait that is shorter than this many seconds.
inline constexpr double kNoticeableWait = 0.5;
/// An upload counts as unfinished for up to this many seconds while it awaits the server's reply.
inline constexpr double kLongestServerWait = 10;

/// Tracks what one process and its descendants have recently been writing or sending.
class Activity {
 public:
  /// A `training` process writes metrics at every step, so small writes do not count as a save. A
  /// `finishing` process has no steps left to log, so they do.
  enum class Stage { training, finishing };

  /// Reads only the write counters of one process, which is cheap enough for a healthy job. With
  /// this baseline, a later scan can detect a save that has closed one file and not opened the
  /// next.
  void sample(pid_t pid);
  /// Scans the open files and sockets of `root` and its descendants, and updates `saving`.
  void look(pid_t root, Stage stage, Connections& connections);

  /// Returns "writing /run/last.pt" or "uploading to 192.0.2.7:443"; empty if nothing is being
  /// saved.
  std::string saving() const { return now() < saving_until_ ? saving_ : ""; }
  /// True if the last scan found an open file whose name or fast growth marks it as a checkpoint.
  bool has_checkpoint_open() const { return has_checkpoint_open_; }

 private:
  struct Counters {
    WriteCounts counts;
    double read_at = 0;
  };

  struct Transfer {
    std::uint64_t bytes = 0;  ///< The total that the process has written to the connection.
    bool in_bulk = false;     ///< True if the latest increase of `bytes` was a large one.
  };

  void mark_saving(const std::string& what, double seconds);
  void scan_files(pid_t pid, const std::vector<WrittenFile>& files, Stage stage,
                  bool count_small_writes);
  void scan_sockets(const std::vector<ino_t>& sockets, Stage stage, Connections& connections);
  void count_writes(pid_t pid, std::uint64_t logged, bool count_small_writes);

  std::map<pid_t, Counters> counters_;
  std::map<std::pair<pid_t, std::string>, std::uint64_t> log_positions_;
  std::map<ino_t, Transfer> transfers_;
  std::string saving_;
  double saving_until_ = 0;
  double wrote_bulk_at_ = 0;
  bool has_checkpoint_open_ = false;
  bool has_scanned_ = false;
};

}  // namespace accel::supervise
