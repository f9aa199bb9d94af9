// Helpers for the tests that all ranks of a job run together; test_suite.py starts 1 to 4 ranks.
// Include this header last, because LibTorch defines a CHECK macro too.
#pragma once

#include <cstdlib>
#include <optional>

#include <c10/util/Logging.h>

#include <accel/accel.hpp>

#undef CHECK
#include "support/catch.hpp"

/// The suite runs over Gloo, and over NCCL with ACCEL_TEST_GPU.
inline accel::Accelerator make_accelerator(std::optional<accel::Precision> precision = {},
                                           bool debug = false) {
  return accel::Accelerator({.cpu = std::getenv("ACCEL_TEST_GPU") == nullptr,
                             .precision = precision,
                             .debug = debug,
                             .timeout = std::chrono::minutes(2)});
}

inline const accel::Accelerator& acc() {
  static const accel::Accelerator shared = make_accelerator();
  return shared;
}

inline std::vector<std::int64_t> values_of(const at::Tensor& tensor) {
  const at::Tensor flat = tensor.to(at::kCPU, at::kLong).contiguous();
  return {flat.const_data_ptr<std::int64_t>(), flat.const_data_ptr<std::int64_t>() + flat.numel()};
}

inline bool same_on_all_ranks(const accel::StateDict& state) {
  bool same = true;
  for (const auto& entry : state) {
    for (const auto& other : acc().gather_list(entry.second)) same &= other.equal(entry.second);
  }
  return same;
}
