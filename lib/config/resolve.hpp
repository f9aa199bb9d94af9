// The one place where the strength of a setting's source decides anything.
#pragma once

#include "config/load.hpp"
#include "config/options.hpp"

namespace accel::config {

/// Settles what valid settings mean together. Throws an Error with every contradiction among them.
Options resolve(const Loaded& loaded, const Environment& environment, text::Strings& warnings);

/// What `--verbose` and `--quiet` ask for.
log::Level log_level(const Config& config);

/// Completes the options of a task of the mpirun that accel started, from MPI's layout.
void adopt_mpi_layout(MachineOptions& machines, const Environment& environment);

/// Only what it takes to find the job's other launchers, whatever is wrong with the rest.
Options resolve_layout(const Loaded& loaded, const Environment& environment);

}  // namespace accel::config
