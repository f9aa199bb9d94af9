#include "render/checkpoints.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "job/record.hpp"

namespace accel::render {

std::string checkpoint_text(const protocol::Checkpoint& checkpoint,
                            const std::string& working_folder) {
  std::string_view path = checkpoint.path;
  if (path.starts_with(working_folder + "/")) path.remove_prefix(working_folder.size() + 1);
  const std::string line =
      checkpoint.event == "resumed"
          ? fmt::format("resuming at step {} from {}", checkpoint.step, path)
          : fmt::format("{} step {} to {} in {}",
                        checkpoint.event == "rescue" ? "rescued" : "saved", checkpoint.step, path,
                        text::duration(checkpoint.seconds));
  return text::escaped(checkpoint.note.empty() ? line : line + "; " + checkpoint.note);
}

protocol::Json checkpoint_json(const job::Checkpointed& event, const std::string& working_folder) {
  const protocol::Checkpoint& checkpoint = event.checkpoint;
  return {
      {"time", job::utc_time(event.time)}, {"event", checkpoint.event},
      {"step", checkpoint.step},           {"path", checkpoint.path},
      {"seconds", checkpoint.seconds},     {"text", checkpoint_text(checkpoint, working_folder)}};
}

}  // namespace accel::render
