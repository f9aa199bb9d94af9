// Asks the questions of `accel config`, with menus or plain text prompts as the terminal allows.
#pragma once

#include "host/host.hpp"
#include "wizard/dialogue.hpp"

namespace accel::wizard {

/// Asks the dialogue's questions with arrow-key menus if the terminal can show them, and with
/// numbered line prompts otherwise.
Ending ask(Dialogue& dialogue, const host::Host& host);

}  // namespace accel::wizard
