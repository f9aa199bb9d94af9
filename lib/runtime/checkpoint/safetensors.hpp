#pragma once

#include <string>
#include <string_view>

#include <accel/state.hpp>

namespace accel::detail {

std::string encode_safetensors(const StateDict& state);
/// Throws std::runtime_error if the bytes are anything else.
StateDict decode_safetensors(std::string_view bytes);

}  // namespace accel::detail
