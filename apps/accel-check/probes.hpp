#pragma once

#include <nlohmann/json.hpp>

namespace accel::check {

/// Does what lib/check/worker.hpp describes, with accel's runtime.
nlohmann::json answer(const nlohmann::json& request);

}  // namespace accel::check
