// Implements the public Checkpoints class. Each `track` overload wraps its object in a Part
// (checkpoints_impl.hpp): the callbacks that save and load one file of a checkpoint.
#include <bit>
#include <cstring>
#include <stdexcept>

#include <accel/checkpoints.hpp>

#include "bytes.hpp"
#include "checkpoint/checkpoints_impl.hpp"
#include "optim/state.hpp"
#include "training/modules.hpp"
#include "training/trainer_impl.hpp"

namespace accel {

namespace fs = std::filesystem;
using detail::OptimizerState;
using detail::Part;

namespace {

/// The key under which a single tensor, number or string is saved.
constexpr const char* kValue = "value";

const at::Tensor& value_of(const StateDict& state) {
  if (state.size() == 1 && state.contains(kValue)) return state.at(kValue);
  throw std::runtime_error("it was saved as another kind of thing, or with another Scope");
}

[[noreturn]] void refuse_type(const at::Tensor& saved, const std::string& now) {
  throw std::runtime_error(c10::str("it was saved as ", saved.scalar_type(), saved.sizes(),
                                    ", but is now ", now, "; track it with the type that it had"));
}

/// Returns the callbacks that save and load a Trainer's or a DataParallel's state, without the
/// model's weights, as the checkpoint's file `name`.training.safetensors.
template <typename Training>
Part training_part(const std::string& name, Training training) {
  return {.name = name + ".training",
          .save = [training] { return training.state(); },
          .load = [training](const StateDict& state) mutable { training.load_state(state); },
          .scope = Scope::shared,
          .accumulating = [training] { return training.accumulating(); }};
}

}  // namespace

Checkpoints::Checkpoints(const Accelerator& accelerator, fs::path folder,
                         const CheckpointOptions& options) {
  if (folder.empty()) throw std::invalid_argument("the checkpoints' folder has no name");
  if (options.keep < 0) throw std::invalid_argument("keep must not be negative");
  impl_ = std::make_unique<Impl>(accelerator, std::move(folder), options);
}

Checkpoints::Checkpoints(Checkpoints&&) noexcept = default;

Checkpoints& Checkpoints::operator=(Checkpoints&&) noexcept = default;

Checkpoints::~Checkpoints() = default;

std::optional<fs::path> Checkpoints::resume(const ResumeOptions& options) {
  return impl_->resume(options);
}

fs::path Checkpoints::save(std::optional<double> loss) { return impl_->save(loss); }

std::optional<fs::path> Checkpoints::best() { return impl_->best(); }

void Checkpoints::wait() { impl_->wait(); }

void Checkpoints::save_if_signalled() { impl_->save_if_signalled(); }

void Checkpoints::track(const std::string& name, std::function<StateDict()> save,
                        std::function<void(const StateDict&)> load, Scope scope) {
  impl_->add({name, std::move(save), std::move(load), scope});
}

void Checkpoints::track(const std::string& name, const Trainer& trainer) {
  track(name, trainer.model());
  // Use the Trainer's Impl directly, because Trainer::state() copies the optimizer's whole state.
  Part part = training_part(name, trainer);
  const auto trainer_impl = trainer.impl_;
  part.save = [trainer_impl] { return trainer_impl->state(); };
  part.load = [trainer_impl](const StateDict& state) { trainer_impl->load_state(state); };
  part.targets = [trainer_impl](const StateDict& shapes) {
    StateDict targets;
    detail::nest(targets, "optimizer",
                 trainer_impl->optimizer_state().targets(detail::unnest(shapes, "optimizer")));
    return targets;
  };
  part.splits = [trainer_impl] {
    detail::Splits splits;
    for (const auto& [key, split] : trainer_impl->optimizer_state().splits()) {
      splits.emplace("optimizer/" + key, split);
    }
    return splits;
  };
  impl_->add(std::move(part));
}

void Checkpoints::track(const std::string& name, const DataParallel& parallel) {
  track(name, parallel.model());
  impl_->add(training_part(name, parallel));
}

void Checkpoints::track(const std::string& name, const Loader& loader) {
  track(
      name, [loader] { return loader.state(); },
      [handle = loader](const StateDict& state) mutable { handle.load_state(state); },
      Scope::shared);
  impl_->watch(loader);
}

void Checkpoints::track(const std::string& name, const ModuleRef& model) {
  const auto in_place = [model](const StateDict& shapes) {
    StateDict own = state_dict(model);
    detail::check_fit(own, shapes, /*strict=*/true);
    std::erase_if(own, [&](const auto& each) { return !shapes.contains(each.first); });
    return own;
  };
  impl_->add({.name = name,
              .save = [model] { return state_dict(model); },
              .load = [](const StateDict&) {},
              .scope = Scope::shared,
              .targets = in_place,
              .is_finite = [model] { return detail::is_finite(model); }});
}

void Checkpoints::track(const std::string& name, torch::optim::Optimizer& optimizer) {
  detail::remove_repeats(optimizer);
  impl_->add(
      {.name = name,
       .save = [&] { return OptimizerState(optimizer).tensors(); },
       .load = [&](const StateDict& state) { OptimizerState(optimizer).load(state); },
       .scope = Scope::shared,
       .targets = [&](const StateDict& all) { return OptimizerState(optimizer).targets(all); }});
}

void Checkpoints::track(const std::string& name, torch::optim::LRScheduler& scheduler) {
  track(
      name, [&] { return detail::state_of(scheduler); },
      [&](const StateDict& state) { detail::load_state(scheduler, state); }, Scope::shared);
}

void Checkpoints::track(const std::string& name, GradScaler& scaler) {
  track(
      name, [&] { return scaler.state(); },
      [&](const StateDict& state) { scaler.load_state(state); }, Scope::shared);
}

void Checkpoints::track(const std::string& name, at::Tensor& tensor, Scope scope) {
  const auto save = [&] { return tensor.defined() ? StateDict{{kValue, tensor}} : StateDict(); };
  // Load in place if the shape is unchanged, so that other handles to the tensor see the values.
  const auto in_place = [&](const StateDict& shapes) {
    if (shapes.empty() || !tensor.defined()) return StateDict();
    const at::Tensor& saved = value_of(shapes);
    if (tensor.sizes() != saved.sizes()) return StateDict();
    if (!c10::canCast(saved.scalar_type(), tensor.scalar_type())) {
      refuse_type(saved, c10::toString(tensor.scalar_type()));
    }
    return StateDict{{kValue, tensor.detach()}};
  };
  const auto load = [&, device = impl_->context->device](const StateDict& state) {
    if (state.empty()) return tensor.reset();
    const at::Tensor& saved = value_of(state);
    if (tensor.defined() && tensor.sizes() == saved.sizes()) return;
    tensor = saved.to(tensor.defined() ? tensor.device() : device);
  };
  impl_->add({name, save, load, scope, in_place});
}

void Checkpoints::track(const std::string& name, std::string& text) {
  track(
      name, [&] { return StateDict{{kValue, detail::borrow_bytes(text)}}; },
      [&](const StateDict& state) {
        const at::Tensor& saved = value_of(state);
        if (saved.scalar_type() != at::kByte || saved.dim() != 1) refuse_type(saved, "text");
        text = detail::view_of(saved);
      });
}

void Checkpoints::track_number(const std::string& name, void* number, NumberType type) {
  constexpr std::array kSigned{at::kChar, at::kShort, at::kInt, at::kLong};
  constexpr std::array kUnsigned{at::kByte, at::kUInt16, at::kUInt32, at::kUInt64};
  constexpr std::array kFloating{at::kByte, at::kHalf, at::kFloat, at::kDouble};
  const auto& family = type.is_floating ? kFloating : type.is_signed ? kSigned : kUnsigned;
  const std::size_t width = std::countr_zero(type.size);

  const at::Tensor bytes = detail::borrow_bytes({static_cast<const char*>(number), type.size});
  // No tensor type holds a long double, so such a number is saved as bytes.
  const at::Tensor typed =
      width < family.size()
          ? detail::from_bytes(bytes, type.is_bool ? at::kBool : family[width], {})
          : bytes;
  const auto load = [=, &format = impl_->resumed_format](const StateDict& state) {
    const at::Tensor& saved = value_of(state);
    // Old checkpoints (format 1) hold numbers as untyped bytes, so only the size can be checked.
    const at::Tensor& expected = format == 1 ? bytes : typed;
    if (saved.scalar_type() != expected.scalar_type() || saved.sizes() != expected.sizes()) {
      refuse_type(saved, c10::toString(typed.scalar_type()));
    }
    std::memcpy(number, saved.const_data_ptr(), type.size);
  };
  track(name, [=] { return StateDict{{kValue, typed}}; }, load);
}

}  // namespace accel
