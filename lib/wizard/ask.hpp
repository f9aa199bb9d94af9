// The two front ends, and the choice between them.
#pragma once

#include "host/host.hpp"
#include "wizard/dialogue.hpp"

namespace accel::wizard {

/// Arrow-key menus on a terminal that can show them, and numbered line prompts anywhere else.
Ending ask(Dialogue& dialogue, const host::Host& host);

}  // namespace accel::wizard
