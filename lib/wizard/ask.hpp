// Runs the wizard's dialogue with the front end that suits the terminal.
#pragma once

#include "host/host.hpp"
#include "wizard/dialogue.hpp"

namespace accel::wizard {

/// Asks the dialogue's questions with arrow-key menus if the terminal can show them, and with
/// numbered line prompts otherwise.
Ending ask(Dialogue& dialogue, const host::Host& host);

}  // namespace accel::wizard
