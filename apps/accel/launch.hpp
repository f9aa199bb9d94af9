#pragma once

#include <functional>

#include "command.hpp"

namespace accel {

/// Says what each rank runs, once the settings are known. It may add to them.
using ChooseProgram = std::function<text::Strings(config::Config&, const host::Host&)>;

/// Resolves the settings, then runs the job or, in a dry run, prints its plan.
int launch(std::string_view subcommand, const Invocation& invocation, const ChooseProgram& choose);

}  // namespace accel
