#include "job/recorder.hpp"

#include <chrono>

#include <fmt/format.h>

#include "base/log.hpp"

namespace accel::job {
namespace {

/// A job that restarts thousands of times fills this. Later events are left out, except for Ended.
constexpr std::size_t kLargestHistory = 4 << 20;
constexpr std::size_t kLargestReport = 256 << 10;
constexpr double kTimeToFinish = 1;

}  // namespace

struct Recorder::File {
  /// Returns what went wrong, or an empty text.
  std::string append(const protocol::Envelope& event) {
    // A write that failed on a full disk may have left part of a line.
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
  // The random part keeps a launcher from the file of an earlier one in the same container.
  const std::string name =
      fmt::format("{}-{}.jsonl", text::replace_all(started.host, "/", "_"), new_id());
  file_ = std::make_shared<File>(std::move(*directory), std::move(redactor), record_.id, name);
  queue_.post([file = file_] {
    file->fd = file->directory.create(file->id, file->name);
    return file->fd ? "" : errno_text();
  });
  write(started);
}

Recorder::~Recorder() {
  if (!file_) return;
  // Closing a file may wait for its server, so the thread does that too. Pruning comes last, so
  // that on a slow disk it never costs this job its own events.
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
  append(protocol::wrap(AttemptEnded{summary_of(event.report), event.time}), /*is_last=*/false);
}

void Recorder::write(const Ended& event) {
  append(protocol::wrap(Ended{with_fewer_ranks(event.report, kLargestReport), event.time}),
         /*is_last=*/true);
}

void Recorder::append(protocol::Envelope event, bool is_last) {
  // The queue drops work that has a size, if the disk stalls and too much is waiting.
  constexpr std::size_t kTypicalSize = 8 << 10;
  if (!file_) return;
  queue_.post(
      [file = file_, event = std::move(event), is_last] {
        return file->fd && (is_last || file->size < kLargestHistory) ? file->append(event) : "";
      },
      is_last ? 0 : kTypicalSize);
}

}  // namespace accel::job
