// Replaces torch's CUDA kernels with its CPU kernels, for tests that need right numbers.
//
// This is a library of its own, because it links LibTorch. See kernels.hpp.
#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

namespace {

/// These only allocate memory or describe it, so their CUDA versions work as they are.
constexpr auto kNeedNoKernel = std::to_array<std::string_view>(
    {"aten::empty", "aten::empty_strided", "aten::resize_", "aten::set_", "aten::is_set_to",
     "aten::_local_scalar_dense", "aten::_efficientzerotensor", "aten::_fused_sdp_choice"});

bool is_view(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    return result.alias_info() && !result.alias_info()->isWrite();
  });
}

/// A CPU tensor over the same memory, once the work that is queued for that memory is done.
at::Tensor on_cpu(const at::Tensor& tensor) {
  if (!tensor.is_cuda()) return tensor;
  c10::cuda::getCurrentCUDAStream(tensor.device().index()).synchronize();
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.dtype());
}

at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool /*non_blocking*/) {
  on_cpu(to).copy_(on_cpu(from));
  return to;
}

at::Tensor copy_and_resize(const at::Tensor& from, const at::Tensor& to) {
  return to.resize_(from.sizes()).copy_(from);
}

/// Keeps the check that CUDA's kernels make, so that a tensor on the wrong device is still an
/// error.
void require_one_device(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  std::optional<at::Device> device;
  for (const c10::IValue& argument : torch::jit::last(stack, op.schema().arguments().size())) {
    if (!argument.isTensor()) continue;
    const at::Tensor& tensor = argument.toTensor();
    if (!tensor.defined() || (tensor.is_cpu() && tensor.dim() == 0)) continue;
    TORCH_CHECK(tensor.device() == device.value_or(tensor.device()),
                "Expected all tensors to be on the same device, but ", op.schema().name(), " got ",
                *device, " and ", tensor.device());
    device = tensor.device();
  }
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  require_one_device(op, *stack);
  at::native::cpu_fallback(op, stack);
}

bool replace_kernels() {
  // torch would warn that its kernels are overridden.
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);

  auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name :
       dispatcher.getRegistrationsForDispatchKey(c10::DispatchKey::CUDA)) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::") || is_view(op->schema()) ||
        std::ranges::count(kNeedNoKernel, name.name) > 0 ||
        !op->hasComputedKernelForDispatchKey(c10::DispatchKey::CPU)) {
      continue;
    }
    library.impl(toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<run_on_cpu>());
  }
  library.impl("copy_", copy);
  library.impl("_copy_from_and_resize", copy_and_resize);
  return true;
}

[[maybe_unused]] const bool kReplaced = replace_kernels();

}  // namespace
