// Carries out the requests of `accel test` with accel's C++ runtime.
#pragma once

#include <nlohmann/json.hpp>

namespace accel::check {

/// Returns the answer to `request`. lib/check/worker.hpp lists the requests and their answers.
nlohmann::json answer(const nlohmann::json& request);

}  // namespace accel::check
