#include "optim/kinds.hpp"

#include <typeindex>

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

namespace accel::detail {
namespace {

namespace optim = torch::optim;

/// Returns pointers to the fields of an optimizer's state or options. The list covers all known
/// optimizers, and the fields that `Type` lacks are skipped.
template <typename Type, typename Base>
Fields fields_of(Base& base) {
  auto& object = dynamic_cast<Type&>(base);
  Fields fields;
#define ACCEL_FIELD(name) \
  if constexpr (requires { object.name(); }) fields[#name] = &object.name()
  ACCEL_FIELD(step);
  ACCEL_FIELD(exp_avg);
  ACCEL_FIELD(exp_avg_sq);
  ACCEL_FIELD(max_exp_avg_sq);
  ACCEL_FIELD(momentum_buffer);
  ACCEL_FIELD(square_avg);
  ACCEL_FIELD(grad_avg);
  ACCEL_FIELD(sum);

  ACCEL_FIELD(lr);
  ACCEL_FIELD(lr_decay);
  ACCEL_FIELD(weight_decay);
  ACCEL_FIELD(eps);
  ACCEL_FIELD(amsgrad);
  ACCEL_FIELD(momentum);
  ACCEL_FIELD(dampening);
  ACCEL_FIELD(nesterov);
  ACCEL_FIELD(alpha);
  ACCEL_FIELD(centered);
  ACCEL_FIELD(initial_accumulator_value);
#undef ACCEL_FIELD
  if constexpr (requires { object.betas(); }) {
    fields["beta1"] = &std::get<0>(object.betas());
    fields["beta2"] = &std::get<1>(object.betas());
  }
  return fields;
}

template <typename State, typename Options>
OptimizerKind kind(std::string_view name) {
  return {name,
          []() -> std::unique_ptr<optim::OptimizerParamState> { return std::make_unique<State>(); },
          fields_of<State, optim::OptimizerParamState>,
          fields_of<Options, optim::OptimizerOptions>};
}

}  // namespace

const OptimizerKind* kind_of(const optim::Optimizer& optimizer) {
  static const std::map<std::type_index, OptimizerKind> kinds{
      {typeid(optim::SGD), kind<optim::SGDParamState, optim::SGDOptions>("SGD")},
      {typeid(optim::Adam), kind<optim::AdamParamState, optim::AdamOptions>("Adam")},
      {typeid(optim::AdamW), kind<optim::AdamWParamState, optim::AdamWOptions>("AdamW")},
      {typeid(optim::Adagrad), kind<optim::AdagradParamState, optim::AdagradOptions>("Adagrad")},
      {typeid(optim::RMSprop), kind<optim::RMSpropParamState, optim::RMSpropOptions>("RMSprop")},
  };
  const auto found = kinds.find(typeid(optimizer));
  return found == kinds.end() ? nullptr : &found->second;
}

std::vector<at::Tensor*> state_tensors(optim::Optimizer& optimizer, const at::Tensor& parameter) {
  std::vector<at::Tensor*> tensors;
  const OptimizerKind* kind = kind_of(optimizer);
  const auto state = optimizer.state().find(parameter.unsafeGetTensorImpl());
  if (!kind || state == optimizer.state().end()) return tensors;
  for (const auto& entry : kind->state_fields(*state->second)) {
    const auto* tensor = std::get_if<at::Tensor*>(&entry.second);
    if (tensor && (*tensor)->defined()) tensors.push_back(*tensor);
  }
  return tensors;
}

}  // namespace accel::detail
