#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/os/process.hpp"
#include "host/accelerators.hpp"
#include "host/topology.hpp"

namespace accel::host {

enum class FileKind { missing, folder, plain, executable };

/// The facts about this machine that a plan rests on.
struct Host {
  std::string name;
  std::string working_folder;
  std::string accel;  ///< The path of this binary.
  Environment environment;
  int cores = 1;
  std::function<FileKind(const std::string& path)> file_kind;

  // These take milliseconds to learn, so `probe` leaves them to callers that need them.
  Accelerators accelerators;
  std::optional<Topology> topology;
};

Host probe(Environment environment);

}  // namespace accel::host
