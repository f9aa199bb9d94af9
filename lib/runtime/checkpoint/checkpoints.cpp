#include <algorithm>
#include <cctype>
#include <cstring>
#include <stdexcept>

#include <accel/checkpoints.hpp>

#include "bytes.hpp"
#include "checkpoint/files.hpp"
#include "checkpoint/folder.hpp"
#include "checkpoint/safetensors.hpp"
#include "context.hpp"
#include "training/modules.hpp"

namespace accel {

namespace fs = std::filesystem;
using detail::Group;

namespace {

/// One piece of state, and one file of each checkpoint.
struct Part {
  std::string file() const { return name + ".safetensors"; }

  std::string name;
  std::function<StateDict()> save;
  std::function<void(const StateDict&)> load;
  Scope scope;
};

/// The key of state that is a single value.
constexpr const char* kValue = "value";

std::string rank_key(std::size_t rank) { return "rank" + std::to_string(rank); }

std::string message_of(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch ? from_torch->what_without_backtrace() : error.what();
}

}  // namespace

/// All state passes through rank 0, so the ranks need no shared file system and cannot disagree on
/// what the folder holds.
class Checkpoints::Impl {
 public:
  Impl(const Accelerator& accelerator, fs::path folder, int keep)
      : context(detail::Context::of(accelerator)), folder_(std::move(folder), keep) {}

  ~Impl() {
    for (auto& loader : loaders_) loader.between_batches(nullptr);
  }

  void add(Part part) {
    const auto plain = [](unsigned char c) { return std::isalnum(c) || std::strchr("_-.", c); };
    if (part.name.empty() || !std::ranges::all_of(part.name, plain)) {
      throw std::invalid_argument("'" + part.name + "' cannot name a file of a checkpoint; use " +
                                  "letters, digits, '_', '-' and '.'");
    }
    if (std::ranges::count(parts_, part.name, &Part::name) > 0) {
      throw std::invalid_argument("the name '" + part.name + "' is already tracked");
    }
    if (resumed_) throw std::logic_error("'" + part.name + "' must be tracked before resume()");
    parts_.push_back(std::move(part));
  }

  /// A Trainer or a DataParallel.
  template <typename Learner>
  void add_learner(const std::string& name, Learner learner) {
    add({name + ".training", [learner] { return learner.state(); },
         [learner](const StateDict& state) mutable { learner.load_state(state); }, Scope::shared});
    accumulating_.emplace_back([learner] { return learner.accumulating(); });
  }

  void watch(Loader loader) {
    loader.between_batches([this] {
      // Where a model is trained, the votes ride on its updates.
      if (accumulating_.empty()) vote();
      serve_requests();
    });
    loaders_.push_back(std::move(loader));
    defer_stops();
  }

  void defer_stops() {
    if (!deferred_stop_) deferred_stop_.emplace();
  }

  fs::path save() {
    const Group::Call call(group(), "save_checkpoint");
    std::map<std::string, std::vector<std::string>> gathered;
    for (const Part& part : parts_) {
      if (part.scope == Scope::shared) continue;
      gathered[part.name] = group().gather(detail::encode_safetensors(part.save()));
    }
    // This save also serves a SIGUSR1 that has come by now.
    detail::clear_save_request();
    context->requests.save = false;

    const auto state_of = [&](const Part& part) {
      if (part.scope == Scope::shared) return part.save();
      StateDict all;
      const auto& states = gathered.at(part.name);
      for (std::size_t rank = 0; rank < states.size(); ++rank) {
        detail::nest(all, rank_key(rank), detail::decode_safetensors(states[rank]));
      }
      return all;
    };
    return from_main("the checkpoint was not saved, and earlier ones are kept", [&] {
      return folder_.add(group().size(), [&](const auto& write) {
        for (const Part& part : parts_)
          write(part.file(), detail::encode_safetensors(state_of(part)));
      });
    });
  }

  std::optional<fs::path> resume() {
    const Group::Call call(group(), "resume");
    resumed_ = true;
    std::optional<detail::CheckpointFolder::Saved> found;
    fs::path path = from_main("cannot resume", [&] {
      found = folder_.newest_whole();
      return found ? found->path : fs::path();
    });
    if (path.empty()) return std::nullopt;
    const int saved_ranks =
        std::stoi(group().broadcast(std::to_string(found ? found->world_size : 0)));

    const std::string failure = "cannot resume from " + path.string();
    for (const Part& part : parts_) {
      const StateDict state = detail::decode_safetensors(from_main(failure, [&] {
        if (fs::exists(path / part.file())) return detail::read_file(path / part.file());
        throw std::runtime_error("the run that saved it did not track '" + part.name + "'");
      }));
      try {
        const bool shared = part.scope == Scope::shared;
        part.load(shared ? state : detail::unnest(state, rank_key(group().rank() % saved_ranks)));
      } catch (const std::exception& error) {
        throw std::runtime_error(failure + ": " + part.file() + ": " + message_of(error));
      }
    }
    if (saved_ranks != group().size()) {
      tell(c10::str("the world size has changed from ", saved_ranks, " to ", group().size(),
                    ". The model, the optimizer and the place in the data are exact; the size of "
                    "the global batch, the random numbers and other per-rank state are not"));
    }
    return path;
  }

  void vote() const {
    const Group::Call call(group(), "save_if_signalled");
    std::vector<double> nothing;
    context->sum_and_vote(nothing);
  }

  /// Acts on the signals that the ranks have agreed on, as soon as no window is open.
  void serve_requests() {
    const detail::Requests requests = context->requests;
    if (!requests || std::ranges::any_of(accumulating_, [](auto& open) { return open(); })) return;
    try {
      tell("saved " + save().string() + (requests.stop_signal ? " before stopping" : ""));
    } catch (const CheckpointError& failure) {
      tell(failure.what());
    }
    if (requests.stop_signal == 0) return;
    std::fflush(nullptr);
    // A rank that ended earlier could get the others killed with their output unwritten.
    const Group::Call call(group(), "stop");
    group().barrier();
    detail::die_by(requests.stop_signal);
  }

  const std::shared_ptr<detail::Context> context;

 private:
  Group& group() const { return context->group; }

  /// Runs `work` on rank 0. Every rank gets its result, or throws its error after `failure`.
  std::string from_main(const std::string& failure, const std::function<std::string()>& work) {
    std::string result;
    std::string problem;
    try {
      if (group().rank() == 0) result = work();
    } catch (const std::exception& error) {
      problem = failure + ": " + message_of(error);
    }
    problem = group().broadcast(std::move(problem));
    if (!problem.empty()) throw CheckpointError(problem);
    return group().broadcast(std::move(result));
  }

  void tell(const std::string& text) const {
    if (group().rank() == 0) detail::notice(text);
  }

  detail::CheckpointFolder folder_;
  std::vector<Part> parts_;
  std::vector<std::function<bool()>> accumulating_;
  std::vector<Loader> loaders_;
  std::optional<detail::DeferredStop> deferred_stop_;
  bool resumed_ = false;
};

Checkpoints::Checkpoints(const Accelerator& accelerator, fs::path folder,
                         const CheckpointOptions& options) {
  if (folder.empty()) throw std::invalid_argument("the checkpoints' folder has no name");
  if (options.keep < 0) throw std::invalid_argument("keep must not be negative");
  impl_ = std::make_unique<Impl>(accelerator, std::move(folder), options.keep);
  const detail::Context* context = impl_->context.get();
  track(
      "random", [context] { return context->random_state(); },
      [context](const StateDict& state) { context->load_random_state(state); });
}

Checkpoints::Checkpoints(Checkpoints&&) noexcept = default;

Checkpoints& Checkpoints::operator=(Checkpoints&&) noexcept = default;

Checkpoints::~Checkpoints() = default;

void Checkpoints::track(const std::string& name, std::function<StateDict()> save,
                        std::function<void(const StateDict&)> load, Scope scope) {
  impl_->add({name, std::move(save), std::move(load), scope});
}

void Checkpoints::track(const std::string& name, const Trainer& trainer) {
  track(name, trainer.model());
  impl_->add_learner(name, trainer);
}

void Checkpoints::track(const std::string& name, const DataParallel& parallel) {
  track(name, parallel.model());
  impl_->add_learner(name, parallel);
}

void Checkpoints::track(const std::string& name, const Loader& loader) {
  track(
      name, [loader] { return loader.state(); },
      [handle = loader](const StateDict& state) mutable { handle.load_state(state); },
      Scope::shared);
  impl_->watch(loader);
}

void Checkpoints::track(const std::string& name, const ModuleRef& model) {
  track(
      name, [model] { return state_dict(model); },
      [model](const StateDict& state) { load_state_dict(model, state); }, Scope::shared);
}

void Checkpoints::track(const std::string& name, torch::optim::Optimizer& optimizer) {
  const at::Device device = impl_->context->device;
  track(
      name, [&] { return detail::state_of(optimizer); },
      [&, device](const StateDict& state) { detail::load_state(optimizer, state, device); },
      Scope::shared);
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
  const auto load = [&, device = impl_->context->device](const StateDict& state) {
    if (state.empty()) return tensor.reset();
    const at::Tensor& saved = state.at(kValue);
    // In place where that can be, for those who hold the same tensor.
    if (tensor.defined() && tensor.sizes() == saved.sizes()) {
      tensor.detach().copy_(saved);
    } else {
      tensor = saved.to(tensor.defined() ? tensor.device() : device);
    }
  };
  track(name, save, load, scope);
}

void Checkpoints::track(const std::string& name, std::string& text) {
  track(
      name, [&] { return StateDict{{kValue, detail::borrow_bytes(text)}}; },
      [&](const StateDict& state) { text = detail::view_of(state.at(kValue)); });
}

void Checkpoints::track_bytes(const std::string& name, void* bytes, std::size_t size) {
  const std::string_view number(static_cast<const char*>(bytes), size);
  track(
      name, [=] { return StateDict{{kValue, detail::borrow_bytes(number)}}; },
      [=](const StateDict& state) {
        const auto saved = detail::view_of(state.at(kValue));
        if (saved.size() != size) throw std::runtime_error("it was saved with another type");
        std::memcpy(bytes, saved.data(), size);
      });
}

std::optional<fs::path> Checkpoints::resume() { return impl_->resume(); }

fs::path Checkpoints::save() { return impl_->save(); }

void Checkpoints::save_if_signalled() {
  impl_->defer_stops();
  impl_->vote();
  impl_->serve_requests();
}

}  // namespace accel
