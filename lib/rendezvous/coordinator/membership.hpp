// What follows from the launchers' hellos alone.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rendezvous/messages.hpp"

namespace accel::rendezvous {

/// "machine", or "task" where a scheduler starts several launchers on one.
std::string unit_of(const Hello& hello);

/// "machine 2 (node-c)", or "machine node-c" while it has no number.
std::string name_of(const Hello& hello, std::optional<int> index);
/// The name that it has before the launchers meet.
std::string name_of(const Hello& hello);

/// Whether the job has an id of its own, as from --rdzv_id, by which its launchers know each other.
bool has_own_id(const Hello& hello);

/// Why two launchers seem to belong to different jobs, if their programs differ.
std::optional<std::string> program_mismatch(const Hello& first, const Hello& second);

/// In what two launchers of one job disagree, if they do.
std::optional<std::string> disagreement(const Hello& first, const Hello& second);

/// What is wrong with the sum of all launchers' ranks, if anything.
std::optional<std::string> miscount(const std::vector<Hello>& all);

/// The places of launchers that are listed in their order, but for the port. The store's host
/// is at `store_seat` among them, or at -1.
std::vector<Place> places_of(const std::vector<Hello>& all, const Hello& store_host,
                             int store_seat);

}  // namespace accel::rendezvous
