// Intercepts a thread's draws from LibTorch's global random generator.
#pragma once

#include <functional>

#include <c10/core/impl/LocalDispatchKeySet.h>

namespace accel::detail {

/// While this object exists, `action` runs before each operation of this thread that draws from a
/// global generator.
class BeforeGlobalDraws {
 public:
  explicit BeforeGlobalDraws(std::function<void()> action);
  BeforeGlobalDraws(const BeforeGlobalDraws&) = delete;
  BeforeGlobalDraws& operator=(const BeforeGlobalDraws&) = delete;
  ~BeforeGlobalDraws();

 private:
  c10::impl::IncludeDispatchKeyGuard watching_;
};

}  // namespace accel::detail
