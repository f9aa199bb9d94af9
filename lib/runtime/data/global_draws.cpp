#include "data/global_draws.hpp"

#include <algorithm>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace accel::detail {
namespace {

/// The dispatch key under which `watch` intercepts every operator. It is free for that: LibTorch
/// reserves it for custom generators, and registers no kernels under it.
constexpr c10::DispatchKey kKey = c10::DispatchKey::CustomRNGKeyId;

thread_local std::function<void()> before_draw;

bool is_own_generator(const c10::IValue& argument) {
  return argument.isGenerator() && argument.toGenerator() != at::detail::getDefaultCPUGenerator();
}

void watch(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (before_draw && op.hasTag(at::Tag::nondeterministic_seeded) &&
      std::ranges::none_of(torch::jit::last(*stack, op.schema().arguments().size()),
                           is_own_generator)) {
    before_draw();
  }
  op.redispatchBoxed(keys.remove(kKey), stack);
}

}  // namespace

BeforeGlobalDraws::BeforeGlobalDraws(std::function<void()> action) : watching_(kKey) {
  // Register `watch` once, as the fallback for all operators. The torch::Library is never freed,
  // because a prefetching thread may still run operators while the process exits.
  [[maybe_unused]] static const auto* const registered = [] {
    auto* library = new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
    library->fallback(torch::CppFunction::makeFromBoxedFunction<&watch>());
    return library;
  }();
  before_draw = std::move(action);
}

BeforeGlobalDraws::~BeforeGlobalDraws() { before_draw = nullptr; }

}  // namespace accel::detail
