// Keeps the record of a running job in memory, and appends its events to a file.
#pragma once

#include <memory>
#include <optional>

#include "base/events.hpp"
#include "base/file_queue.hpp"
#include "job/directory.hpp"
#include "job/redactor.hpp"

namespace accel::job {

/// A background thread writes the file, and write errors are only logged, so a full, slow or
/// read-only home directory never fails or stalls the job. The file then lacks some events.
class Recorder {
 public:
  /// Without a `directory`, the record is only kept in memory.
  Recorder(std::string id, Started started, std::optional<Directory> directory, Redactor redactor);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() { finish(); }

  /// Returns the record, with its time set to the present.
  const Record& record();

  template <typename Event>
  void add(Event event) {
    event.time = record().time;
    record_.apply(event);
    write(event);
  }

  /// Gives the job the id on which its launchers have agreed.
  void set_id(const std::string& id);

  /// Closes the file, waiting up to a second for the last events to be written. Later events are
  /// only kept in memory.
  void finish();

 private:
  struct File;

  /// The size in bytes at which the record's file stops growing, as after thousands of restarts. Of
  /// the later events, only the final Ended is written.
  static constexpr std::size_t kLargestHistory = 4 << 20;

  void write(const auto& event) { append(protocol::wrap(event), kLargestHistory); }
  void write(const AttemptEnded& event);
  void write(const Checkpointed& event);
  void write(const Ended& event);
  /// Writes `event` unless the file has reached `size_limit`. Without a limit it is never dropped.
  void append(protocol::Envelope event, std::optional<std::size_t> size_limit);

  Record record_;
  const double started_at_ = now();  ///< On the monotonic clock.
  FileQueue queue_{"the file system of the job's record does not answer"};
  std::shared_ptr<File> file_;  ///< Only the queue's thread uses it. Null if nothing is written.
};

}  // namespace accel::job
