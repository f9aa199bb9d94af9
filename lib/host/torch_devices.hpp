// Asks the job's own torch which devices it can use.
#pragma once

#include <string>

#include "host/host.hpp"

namespace accel::host {

/// Returns the devices that torch sees under `python`: those of `vendor`, or of any vendor if
/// `vendor` is null. The call takes as long as importing torch. Throws an Error if there is no
/// answer within `timeout` seconds.
Accelerators ask_torch(const Host& host, const std::string& python, const Vendor* vendor,
                       const Environment& environment, double timeout);

/// True if torch under `python` is a CPU-only build. Reads torch's version file without importing
/// torch, and returns false if that file cannot be read within `timeout` seconds.
bool has_cpu_torch(const Host& host, const std::string& python, const Environment& environment,
                   double timeout);

/// Fills in `host.accelerators.gpus` for a vendor whose devices only torch can count. They stay
/// unknown if torch does not answer within `timeout` seconds.
void count_with_torch(Host& host, const std::string& python, double timeout);

}  // namespace accel::host
