// Describes this machine's hardware for the wizard, and proposes settings that suit it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "host/host.hpp"

namespace accel::wizard {

/// Returns a line such as "2 × NVIDIA A100 (80 GiB, compute 8.0), 64 cores".
std::string describe_hardware(const host::Host& host);

/// Returns the GPUs that a job with these `gpu_ids` would use. Empty if the driver does not list
/// them.
std::vector<host::Gpu> gpus_in_use(const host::Host& host, const text::Strings& gpu_ids);

/// Returns how many accelerators a job with these `gpu_ids` would have on this machine, if that is
/// known.
std::optional<int> device_count(const host::Host& host, const text::Strings& gpu_ids);

/// Proposes a config that holds only the precision that suits this machine. Each launch chooses the
/// device and the number of ranks itself, because the file may be written on a login node and read
/// on a GPU node.
config::Config propose(const host::Host& host);

}  // namespace accel::wizard
