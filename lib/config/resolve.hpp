// Turns loaded settings into typed Options. Only this module settles conflicts between settings by
// where they came from (a flag beats a scheduler, which beats the config file).
#pragma once

#include "config/load.hpp"
#include "config/options.hpp"

namespace accel::config {

/// Works out what the settings mean together; each value must already be valid. Throws one Error
/// that lists every contradiction among them.
Options resolve(const Loaded& loaded, const Environment& environment, text::Strings& warnings);

/// Returns the log level that `--verbose` or `--quiet` asks for.
log::Level log_level(const Config& config);

/// Fills in the machine count, the machine rank and the rendezvous endpoint from MPI's variables.
/// For a launcher that accel started through mpirun.
void adopt_mpi_layout(MachineOptions& machines, const Environment& environment);

/// Resolves only the options needed to find the job's other launchers, so that errors in other
/// settings do not matter.
Options resolve_layout(const Loaded& loaded, const Environment& environment);

}  // namespace accel::config
