// Autocast and GradScaler for mixed precision; a Trainer uses both automatically.
#pragma once

#include <cstdint>
#include <string_view>

#include <accel/state.hpp>

namespace accel {

enum class Precision { fp32, bf16, fp16 };

ACCEL_API std::string_view to_string(Precision precision);

/// While an Autocast exists, operations on this thread run in the accelerator's precision where
/// that is safe. Put it around the forward pass and the loss. Weights are cast at each use, so the
/// scope may also span updates.
class ACCEL_API Autocast {
 public:
  explicit Autocast(const Accelerator& accelerator);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  at::DeviceType device_;
  bool active_;
  bool outer_enabled_ = false;
  bool outer_cached_ = false;
  at::ScalarType outer_type_ = at::kFloat;
};

struct GradScalerOptions {
  double initial_scale = 65536;
  /// The scale doubles after this many updates in a row without an overflow.
  std::int64_t growth_interval = 2000;
};

/// Scales the loss up so that small fp16 gradients do not underflow. In other precisions it does
/// nothing.
class ACCEL_API GradScaler {
 public:
  explicit GradScaler(const Accelerator& accelerator, const GradScalerOptions& options = {});

  at::Tensor scale(const at::Tensor& loss) const;

  /// Unscales the parameters' gradients, and adapts the scale. Returns false if the gradients
  /// overflowed; skip the update then. Call it once for each update, after the gradients are
  /// reduced, so that every rank gets the same answer.
  [[nodiscard]] bool unscale(at::TensorList parameters);

  double current_scale() const { return enabled_ ? scale_ : 1; }

  StateDict state() const;
  void load_state(const StateDict& state);

 private:
  bool enabled_;
  std::int64_t growth_interval_;
  double scale_;
  std::int64_t finite_updates_ = 0;
};

}  // namespace accel
