// A stub for the Gloo header of this name; gloo/context.h explains why.
#pragma once

#include <gloo/context.h>
