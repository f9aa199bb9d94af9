// Lets a C++ program start its own ranks, so that the user need not type `accel launch`.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <accel/fwd.hpp>

namespace accel {

/// Runs `function` on `processes` ranks, and returns the job's exit code. `flags` are passed to
/// `accel launch`.
///
/// Each rank is this program, executed again with the same arguments: it runs up to this call,
/// calls `function`, and exits. So the code before the call runs again in every rank, where earlier
/// calls of `launch` do nothing. If a launcher has already started the program, `function` is
/// simply called.
[[nodiscard]] ACCEL_API int launch(const std::function<void()>& function, int processes,
                                   const std::vector<std::string>& flags = {});

}  // namespace accel
