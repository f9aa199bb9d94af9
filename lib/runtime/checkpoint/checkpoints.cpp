#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <sstream>
#include <stdexcept>

#include <ATen/Context.h>
#include <ATen/ops/empty_like.h>

#include <accel/checkpoints.hpp>

#include "bytes.hpp"
#include "checkpoint/checkpoints_impl.hpp"
#include "checkpoint/transfer.hpp"
#include "process/system.hpp"
#include "training/modules.hpp"

namespace accel {

namespace fs = std::filesystem;
using detail::Group;
using detail::Header;
using detail::Part;

namespace {

constexpr const char* kNotSaved = "the checkpoint was not saved, and earlier ones are kept";
constexpr const char* kNotCompleted =
    "the checkpoint that was being written in the background was not saved, and earlier ones are "
    "kept";

/// The message of what `work` throws; empty if it throws nothing.
std::string error_of(const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const std::exception& error) {
    return *error.what() ? error.what() : "an exception with no message";
  }
}

/// Keeps the first error of many steps, so that rank 0 can see an exchange through to its end.
class FirstError {
 public:
  void attempt(const std::function<void()>& work) {
    if (message_.empty()) message_ = error_of(work);
  }
  void raise() const {
    if (!message_.empty()) throw std::runtime_error(message_);
  }

 private:
  std::string message_;
};

}  // namespace

Checkpoints::Impl::Impl(const Accelerator& accelerator, fs::path folder,
                        const CheckpointOptions& options)
    : context(detail::Context::of(accelerator)),
      folder_(std::move(folder), options.keep),
      background_(options.background) {
  add({"random", [this] { return context->random_state(); },
       [this](const StateDict& state) { context->load_random_state(state); }, Scope::per_rank});
}

Checkpoints::Impl::~Impl() {
  for (auto& loader : loaders_) loader.between_batches(nullptr);
  if (!completion_.valid()) return;
  const std::string error = error_of([&] { completion_.get(); });
  if (!error.empty()) detail::notice(kNotCompleted + (": " + error));
}

void Checkpoints::Impl::add(Part part) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) || (c && std::strchr("_-.", c));
  };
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

void Checkpoints::Impl::together(const std::string& failure, const std::function<void()>& work) {
  for (const std::string& error : group().gather(error_of(work))) {
    if (!error.empty()) throw CheckpointError(failure + ": " + error);
  }
}

std::string Checkpoints::Impl::from_main(const std::string& failure,
                                         const std::function<std::string()>& work) {
  std::string result;
  together(failure, [&] {
    if (is_main()) result = work();
  });
  return group().broadcast(std::move(result));
}

void Checkpoints::Impl::tell(const std::string& text) const {
  if (is_main()) detail::notice(text);
}

// Saving

fs::path Checkpoints::Impl::save(std::optional<double> loss) {
  wait();
  const Group::Call call(group(), "save_checkpoint");
  // This save also serves a SIGUSR1 that has come by now.
  detail::clear_save_request();
  context->requests.save = false;

  std::shared_ptr<detail::Draft> draft;
  detail::Manifest manifest{.world_size = group().size()};
  fs::path path = from_main(kNotSaved, [&] {
    if (half_resumed_) throw std::logic_error("resume() failed, and left the state half loaded");
    manifest.finite = std::ranges::all_of(
        parts_, [](const Part& part) { return !part.is_finite || part.is_finite(); });
    draft = folder_.start_next();
    return draft->path();
  });
  if (loss && std::isfinite(*loss)) manifest.loss = loss;
  for (const Part& part : parts_) write(part, draft.get());
  if (!manifest.finite) {
    tell("the weights in " + path.string() + " are not finite; the last checkpoint whose weights " +
         "are will be kept, and resume() will prefer it");
  }

  // The system's cache now holds the state, so the rest needs no copy of it and no other rank.
  auto complete = [this, draft = std::move(draft), manifest]() mutable {
    std::exchange(draft, nullptr)->complete(manifest);
    folder_.prune();
  };
  together(kNotSaved, [&] {
    if (!is_main()) return;
    background_ ? void(completion_ = std::async(std::launch::async, std::move(complete)))
                : complete();
  });
  writing_ = background_;
  return path;
}

/// `draft` is null except on rank 0.
void Checkpoints::Impl::write(const Part& part, detail::Draft* draft) {
  StateDict state;
  detail::Splits splits;
  detail::File* file = nullptr;
  together(kNotSaved, [&] {
    if (is_main() || part.scope == Scope::per_rank || part.splits) state = part.save();
    if (part.splits) splits = part.splits();
    Header::of(state).text();  // Throws for what no file can hold.
    if (draft) file = &draft->add_file(part.file());
  });

  FirstError error;
  const auto append = [&](std::string_view bytes) {
    error.attempt([&] { file->append(bytes); });
    if (!background_ && std::ssize(bytes) == detail::kPieceBytes) file->start_sync();
  };
  if (part.scope == Scope::per_rank) {
    detail::write_per_rank(group(), state, append);
  } else {
    detail::write_shared(group(), state, splits, append);
  }
  together(kNotSaved, [&] { error.raise(); });
}

void Checkpoints::Impl::wait() {
  if (!std::exchange(writing_, false)) return;
  const Group::Call call(group(), "wait_for_checkpoint");
  together(kNotCompleted, [&] {
    if (is_main()) completion_.get();
  });
}

std::optional<fs::path> Checkpoints::Impl::best() {
  wait();
  const Group::Call call(group(), "best_checkpoint");
  fs::path path =
      from_main("cannot find the best checkpoint", [&] { return folder_.best().value_or(""); });
  return path.empty() ? std::nullopt : std::optional(std::move(path));
}

// Resuming

std::optional<fs::path> Checkpoints::Impl::resume(const ResumeOptions& options) {
  wait();
  const Group::Call call(group(), "resume");
  resumed_ = true;
  std::optional<detail::CheckpointFolder::Saved> found;
  fs::path path = from_main("cannot resume", [&] {
    found = options.from.empty() ? folder_.open_newest() : folder_.open(options.from);
    return found ? found->path : fs::path();
  });
  if (path.empty()) return std::nullopt;

  half_resumed_ = true;
  std::istringstream facts(from_main("cannot resume from " + path.string(), [&] {
    std::string absent;
    for (const Part& part : parts_) {
      if (!found->manifest.files.contains(part.file())) absent += " '" + part.name + "'";
    }
    if (!absent.empty() && !options.allow_new) {
      throw std::runtime_error("the run that saved it did not track" + absent +
                               "; resume({.allow_new = true}) goes on without");
    }
    if (!absent.empty()) tell(path.string() + " lacks" + absent + ", whose present state is kept");
    for (const auto& file : found->manifest.files) {
      if (std::ranges::count(parts_, file.first, &Part::file) > 0) continue;
      tell(path.string() + " has " + file.first +
           ", which is no longer tracked, so later checkpoints will lack it");
    }
    return c10::str(found->manifest.format, " ", found->manifest.world_size, absent);
  }));
  int saved_ranks = 0;
  facts >> resumed_format >> saved_ranks;

  const StateDict random = context->random_state();
  for (const Part& part : parts_) {
    if (facts.view().find("'" + part.name + "'") == std::string::npos)
      load(part, path, saved_ranks);
  }
  half_resumed_ = false;
  if (saved_ranks < group().size()) give_new_ranks_streams(random, saved_ranks);
  if (saved_ranks != group().size()) {
    tell(c10::str("the world size has changed from ", saved_ranks, " to ", group().size(),
                  ". The model, the optimizer and the place in the data are exact; the size of "
                  "the global batch, the random numbers and other per-rank state are not"));
  }
  return path;
}

void Checkpoints::Impl::load(const Part& part, const fs::path& checkpoint, int saved_ranks) {
  const std::string failure = "cannot resume from " + checkpoint.string() + ": " + part.file();
  std::optional<detail::File> file;
  std::int64_t data_start = 0;
  const Header header = Header::parse(from_main(failure, [&] {
    const Header found = Header::read(file.emplace(detail::File::open(checkpoint / part.file())));
    data_start = found.data_start;
    return found.text();
  }));

  const std::string own = detail::rank_key(group().rank() % saved_ranks);
  StateDict state;
  StateDict targets;
  detail::Splits splits;
  together(failure, [&] {
    StateDict shapes = header.shapes();
    if (part.scope == Scope::per_rank) {
      if (!shapes.empty() && !shapes.begin()->first.starts_with("rank")) {
        throw std::runtime_error("it was saved once for all ranks; track it with Scope::shared");
      }
      shapes = detail::unnest(shapes, own);
    }
    if (part.splits) splits = part.splits();
    if (part.targets) state = part.targets(shapes);
    for (const auto& [name, shape] : shapes) {
      if (!state.contains(name)) state[name] = at::empty_like(shape, at::kCPU);
    }
    part.scope == Scope::per_rank ? detail::nest(targets, own, state) : void(targets = state);
  });

  FirstError error;
  detail::read_into(group(), header, targets, splits, [&](std::int64_t at, const at::Tensor& to) {
    error.attempt([&] { file->read(data_start + at, to.mutable_data_ptr(), to.numel()); });
  });
  together(failure, [&] { error.raise(); });
  together(failure, [&] { part.load(state); });
}

/// A new rank has loaded an old one's random state. That is right only where all ranks drew alike.
void Checkpoints::Impl::give_new_ranks_streams(const StateDict& before, int saved_ranks) {
  const at::Tensor loaded = context->random_state().at("cpu");
  // One rank's checkpoint cannot show it, but the way in which this run was seeded does.
  const auto streams = group().gather(detail::view_of(saved_ranks > 1 ? loaded : before.at("cpu")));
  if (group().rank() < saved_ranks || std::ranges::count(streams, streams[0]) == group().size()) {
    return;
  }
  at::manual_seed(std::hash<std::string>()(c10::str(group().rank(), detail::view_of(loaded))));
}

// Signals

void Checkpoints::Impl::watch(Loader loader) {
  loader.between_batches([this] {
    // Where a model is trained, the votes ride on its updates.
    const auto learns = [](const Part& part) { return part.accumulating != nullptr; };
    if (std::ranges::none_of(parts_, learns)) vote();
    serve_requests();
  });
  loaders_.push_back(std::move(loader));
  defer_stops();
}

void Checkpoints::Impl::defer_stops() {
  if (!deferred_stop_) deferred_stop_.emplace();
}

void Checkpoints::Impl::save_if_signalled() {
  defer_stops();
  vote();
  serve_requests();
}

void Checkpoints::Impl::vote() const {
  const Group::Call call(group(), "save_if_signalled");
  std::vector<double> nothing;
  context->sum_and_vote(nothing);
}

/// Acts on the signals that the ranks have agreed on, as soon as no window is open.
void Checkpoints::Impl::serve_requests() {
  const detail::Requests requests = context->requests;
  const auto is_open = [](const Part& part) { return part.accumulating && part.accumulating(); };
  if (!requests || std::ranges::any_of(parts_, is_open)) return;
  const auto attempt = [&](const auto& work) {
    try {
      work();
    } catch (const CheckpointError& failure) {
      tell(failure.what());
    }
  };
  attempt([&] { wait(); });
  attempt([&] {
    const fs::path path = save({});
    wait();
    tell("saved " + path.string() + (requests.stop_signal ? " before stopping" : ""));
  });
  if (requests.stop_signal == 0) return;
  std::fflush(nullptr);
  // A rank that ended earlier could get the others killed with their output unwritten.
  const Group::Call call(group(), "stop");
  group().barrier();
  detail::die_by(requests.stop_signal);
}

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

}  // namespace accel
