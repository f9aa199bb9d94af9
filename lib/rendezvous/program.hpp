// Tells the launchers of one job from those of another job that uses the same endpoint.
#pragma once

#include <string>

#include "config/options.hpp"
#include "rendezvous/protocol_names.hpp"

namespace accel::rendezvous {

/// Describes the program that `options` runs, looking behind interpreters and wrappers.
ProgramIdentity identify_program(const config::Options& options, const std::string& working_folder);

/// True if two programs with the same name are scripts with different code. Scripts at the same
/// path never differ, because the user may edit the script while the job runs.
bool code_differs(const ProgramIdentity& first, const ProgramIdentity& second);

/// True if both programs have the same name, arguments, working folder and variables from --env.
bool is_same_command(const ProgramIdentity& first, const ProgramIdentity& second);

/// Returns a hash of `texts` as 16 hexadecimal digits. Every machine computes the same hash.
std::string digest(const text::Strings& texts);

}  // namespace accel::rendezvous
