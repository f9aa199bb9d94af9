#include "job/recorder.hpp"

#include <chrono>

#include <fmt/format.h>

#include "base/log.hpp"

namespace accel::job {
namespace {

constexpr std::size_t kLargestReport = 256 << 10;
constexpr double kTimeToFinish = 1;

}  // namespace

struct Recorder::File {
  /// Writes `event` as one line, with its secrets masked. Returns an error message, or "" on
  /// success.
  std::string append(const protocol::Envelope& event) {
    // A write that failed on a full disk may have left part of a line, so start a new line after
    // it.
    const std::string line = (is_mid_line ? "\n" : "") +
                             protocol::encode({event.type, 0, redactor.redact(event.body)}) + "\n";
    size += line.size();
    is_mid_line = !write_all(fd.get(), line);
    return is_mid_line ? errno_text() : "";
  }

  Directory directory;
  Redactor redactor;
  std::string id;
  std::string name;
  Fd fd;
  std::size_t size = 0;
  bool is_mid_line = false;
};

Recorder::Recorder(std::string id, Started started, std::optional<Directory> directory,
                   Redactor redactor) {
  record_.id = std::move(id);
  started.time =
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  record_.apply(started);
  if (!directory) return;
  try {
    queue_.start();
  } catch (const std::exception& error) {
    log::debug("the job has no record on disk: {}", error.what());
    return;
  }
  // The file's name has a random part, so that it cannot clash with the file of an earlier launcher
  // that ran in the same container and so had the same host name.
  const std::string name =
      fmt::format("{}-{}.jsonl", text::replace_all(started.host, "/", "_"), new_id());
  file_ = std::make_shared<File>(std::move(*directory), std::move(redactor), record_.id, name);
  queue_.post([file = file_] {
    file->fd = file->directory.create(file->id, file->name);
    return file->fd ? "" : errno_text();
  });
  write(started);
}

void Recorder::finish() {
  if (!file_) return;
  // Closing a file on a network file system may block, so the queue's thread does it. Old jobs'
  // records are deleted last, so that on a slow disk that cannot keep this job's events unwritten.
  queue_.post([file = std::move(file_)] {
    file->fd.close();
    file->directory.prune();
    return "";
  });
  const std::string fault = queue_.flush(kTimeToFinish) ? queue_.take_fault() : "the disk is slow";
  if (!fault.empty()) log::debug("the job's record on disk is incomplete: " + fault);
}

const Record& Recorder::record() {
  record_.time = record_.started.time + (now() - started_at_);
  return record_;
}

void Recorder::set_id(const std::string& id) {
  record_.id = id;
  if (!file_) return;
  queue_.post([file = file_, id] {
    if (!file->directory.move(file->name, file->id, id)) return errno_text();
    file->id = id;
    return std::string();
  });
}

void Recorder::write(const AttemptEnded& event) {
  append(protocol::wrap(AttemptEnded{summary_of(event.report), event.time}), kLargestHistory);
}

// Weeks of saves must not crowd out the attempts, whose reports name their last checkpoints anyway.
void Recorder::write(const Checkpointed& event) {
  append(protocol::wrap(event), kLargestHistory / 4);
}

void Recorder::write(const Ended& event) {
  append(protocol::wrap(Ended{with_fewer_ranks(event.report, kLargestReport), event.time}),
         std::nullopt);
}

void Recorder::append(protocol::Envelope event, std::optional<std::size_t> size_limit) {
  // If the disk stalls and too much is waiting, the queue drops work that was posted with a size.
  // The last event is posted with size 0, so that it is never dropped.
  constexpr std::size_t kTypicalSize = 8 << 10;
  if (!file_) return;
  queue_.post(
      [file = file_, event = std::move(event), size_limit] {
        return file->fd && (!size_limit || file->size < *size_limit) ? file->append(event) : "";
      },
      size_limit ? kTypicalSize : 0);
}

}  // namespace accel::job
