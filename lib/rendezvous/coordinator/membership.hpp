// Pure functions that take the launchers' Join messages, and name the launchers for the user, find
// conflicts between their settings, and assign their ranks.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rendezvous/protocol_names.hpp"

namespace accel::rendezvous {

/// Returns "machine", or "task" if a scheduler starts several launchers on each machine.
std::string unit_of(const Join& join);

/// Returns "machine 2 (node-c)", or "machine node-c" if there is no index.
std::string name_of(const Join& join, std::optional<int> index);
/// Returns the name of a launcher that has not been given an index in an attempt.
std::string name_of(const Join& join);

/// True if the job has an id such as --rdzv_id, by which its launchers recognize one another.
bool has_run_id(const Join& join);

/// Returns an error message if two launchers' programs suggest that they belong to different jobs.
std::optional<std::string> program_mismatch(const Join& first, const Join& second);

/// Returns an error message that lists the settings in which two launchers differ, if any.
std::optional<std::string> settings_mismatch(const Join& first, const Join& second);

/// Returns an error message if the launchers' ranks are too many, or do not add up to the user's
/// --num_processes.
std::optional<std::string> rank_count_mismatch(const std::vector<Join>& all);

/// Returns the ranks and addresses of each launcher in `all`, which is in the order of ranks. The
/// caller fills in the attempt, the restarts and the port. `store_index` is the position of
/// `store_host` in `all`, or -1 if the store's host is a spare.
std::vector<Assignment> assign_ranks(const std::vector<Join>& all, const Join& store_host,
                                     int store_index);

}  // namespace accel::rendezvous
