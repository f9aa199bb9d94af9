// The facts about this machine, such as its cores and GPUs, from which lib/plan decides what to
// run.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/os/process.hpp"
#include "host/accelerators.hpp"
#include "host/topology.hpp"

namespace accel::host {

enum class FileKind { missing, folder, plain, executable };

/// Everything about this machine that planning depends on. Tests fill it in by hand.
struct Host {
  std::string name;
  std::string working_folder;
  std::string accel;  ///< The path of the running accel binary.
  Environment environment;
  int cores = 1;
  /// The parent process's cores. More than `cores` if the parent bound accel to some of them.
  int parents_cores = 1;
  std::function<FileKind(const std::string& path)> file_kind;

  // `probe` leaves the fields below empty, because they take milliseconds or more to find. Callers
  // fill in the fields that they need.
  Accelerators accelerators;
  std::optional<Topology> topology;
  /// True if NCCL's config names an interface, or the machine has InfiniBand.
  bool nccl_chooses_interface = false;
  /// Asks torch for the devices of a vendor, or of any vendor if the argument is null. The call
  /// takes seconds, and may throw an Error.
  std::function<Accelerators(const Vendor*)> ask_torch;
  /// Returns true if the job's torch is certainly a CPU-only build. The call starts Python, but
  /// does not import torch.
  std::function<bool()> has_cpu_torch;

  /// Returns `path` as an absolute path, for a process that may leave the working folder.
  std::string absolute(const std::string& path) const;
};

/// Describes this machine. TMPDIR is made absolute in the result, so all paths that accel derives
/// from it are absolute too.
Host probe(Environment environment);

}  // namespace accel::host
