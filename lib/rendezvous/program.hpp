// Tells the launchers of one job from those of another job that uses the same endpoint.
#pragma once

#include <string>

#include "config/options.hpp"
#include "protocol/shared/envelope.hpp"

namespace accel::rendezvous {

/// What a launcher runs, without what may differ between the machines of one job, such as the
/// interpreter. Code and arguments may hold secrets, so only their digests are sent.
struct Program {
  std::string role;
  std::string name;       ///< "train.py", a module's name, or "inline code".
  std::string path;       ///< Absolute. Empty unless the program is a script or a module's file.
  std::string code;       ///< A digest. Empty for an installed module, and for a compiled program.
  std::string arguments;  ///< A digest.
  std::string context;    ///< A digest of the working folder and the variables from --env.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Program, role, name, path, code, arguments, context)
};

Program identify_program(const config::Options& options, const std::string& working_folder);

/// Whether two programs of one name are scripts with different code. A script at one path counts
/// as one program, since it may be edited while the job runs.
bool code_differs(const Program& first, const Program& second);

/// Whether the two have the same name, arguments, working folder and variables from --env.
bool is_same_command(const Program& first, const Program& second);

/// Sixteen hexadecimal digits, which are the same on every machine.
std::string digest(const text::Strings& texts);

}  // namespace accel::rendezvous
