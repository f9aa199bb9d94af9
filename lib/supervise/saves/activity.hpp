// Decides whether a process is saving or uploading, from evidence that the kernel keeps anyway.
#pragma once

#include <map>
#include <string>

#include "base/events.hpp"
#include "base/process_tree.hpp"
#include "supervise/saves/connections.hpp"
#include "supervise/saves/open_files.hpp"

namespace accel::supervise {

/// How often a process that accel waits for is looked at.
inline constexpr double kLookInterval = 0.1;
/// A wait that is shorter than this is not worth a message.
inline constexpr double kNoticeableWait = 0.5;
/// How long a server may take to answer an upload.
inline constexpr double kLongestServerWait = 10;

/// What one process and its descendants have lately been writing or sending.
class Activity {
 public:
  /// Whether the process may still be training. One that is `finishing` has no steps left to log,
  /// so that smaller signs count as a save.
  enum class Stage { training, finishing };

  /// Reads only the write counters of one process, which is cheap enough for a healthy job. A later
  /// `look` can then recognize a save that is between two of its files.
  void sample(pid_t pid);
  void look(pid_t root, Stage stage, Connections& connections);

  /// "writing /run/last.pt" or "uploading to 192.0.2.7:443". Empty if no save goes on.
  std::string saving() const { return now() < saving_until_ ? saving_ : ""; }
  /// Whether the last look found a file open that is a checkpoint by its name or by its growth.
  bool has_checkpoint_open() const { return has_checkpoint_open_; }

 private:
  struct Counters {
    WriteCounts counts;
    double read_at = 0;
  };

  struct Transfer {
    std::uint64_t bytes = 0;  ///< All that the process has handed to the connection.
    bool in_bulk = false;     ///< Whether the last of those came in bulk.
  };

  void note(const std::string& what, double seconds);
  void look_at_files(pid_t pid, const std::vector<WrittenFile>& files, Stage stage, bool alert);
  void look_at_sockets(const std::vector<ino_t>& sockets, Stage stage, Connections& connections);
  void count_writes(pid_t pid, std::uint64_t logged, bool alert);

  std::map<pid_t, Counters> counters_;
  std::map<std::pair<pid_t, std::string>, std::uint64_t> log_positions_;
  std::map<ino_t, Transfer> transfers_;
  std::string saving_;
  double saving_until_ = 0;
  double wrote_bulk_at_ = 0;
  bool has_checkpoint_open_ = false;
  bool has_looked_ = false;
};

}  // namespace accel::supervise
