#include "checkpoint/checkpoints_impl.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <sstream>
#include <stdexcept>

#include <ATen/Context.h>
#include <ATen/ops/empty_like.h>

#include "bytes.hpp"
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

/// Runs `work`, and returns the message of the exception that it throws, or "" if it throws none.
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

/// Remembers the first error in a series of file reads or writes, and skips the later ones. When
/// its disk fails, rank 0 can thus go on exchanging a checkpoint's tensors with the other ranks,
/// which would otherwise wait forever, and throw afterwards.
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

void Checkpoints::Impl::run_on_all(const std::string& failure, const std::function<void()>& work) {
  for (const std::string& error : group().gather(error_of(work))) {
    if (!error.empty()) throw CheckpointError(failure + ": " + error);
  }
}

std::string Checkpoints::Impl::run_on_main(const std::string& failure,
                                           const std::function<std::string()>& work) {
  std::string result;
  run_on_all(failure, [&] {
    if (is_main()) result = work();
  });
  return group().broadcast(std::move(result));
}

void Checkpoints::Impl::notice_on_main(const std::string& text) const {
  if (is_main()) detail::notice(text);
}

// Saving

fs::path Checkpoints::Impl::save(std::optional<double> loss) {
  wait();
  const Group::Call call(group(), "save_checkpoint");
  // SIGUSR1 asks for a checkpoint. Clear any such request, since this call is about to write one.
  detail::clear_save_request();
  context->requests.save = false;

  std::shared_ptr<detail::PartialCheckpoint> draft;
  detail::Manifest manifest{.world_size = group().size()};
  fs::path path = run_on_main(kNotSaved, [&] {
    if (half_resumed_) throw std::logic_error("resume() failed, and left the state half loaded");
    manifest.finite = std::ranges::all_of(
        parts_, [](const Part& part) { return !part.is_finite || part.is_finite(); });
    draft = folder_.start_next();
    return draft->path();
  });
  if (loss && std::isfinite(*loss)) manifest.loss = loss;
  for (const Part& part : parts_) write(part, draft.get());
  if (!manifest.finite) {
    notice_on_main("the weights in " + path.string() +
                   " are not finite; the last checkpoint whose weights " +
                   "are will be kept, and resume() will prefer it");
  }

  // All tensors are now written to the page cache. Checksumming, syncing and renaming the files
  // needs neither a copy of the tensors nor the other ranks, so it can run in the background.
  auto complete = [this, draft = std::move(draft), manifest]() mutable {
    std::exchange(draft, nullptr)->complete(manifest);
    folder_.prune();
  };
  run_on_all(kNotSaved, [&] {
    if (!is_main()) return;
    background_ ? void(completion_ = std::async(std::launch::async, std::move(complete)))
                : complete();
  });
  writing_ = background_;
  return path;
}

/// Writes one tracked object's file into `draft`, the unfinished checkpoint. All ranks call this,
/// and `draft` is null except on rank 0.
void Checkpoints::Impl::write(const Part& part, detail::PartialCheckpoint* draft) {
  StateDict state;
  detail::Splits splits;
  detail::File* file = nullptr;
  run_on_all(kNotSaved, [&] {
    if (is_main() || part.scope == Scope::per_rank || part.splits) state = part.save();
    if (part.splits) splits = part.splits();
    // Throws now, on all ranks, for a tensor that safetensors cannot hold.
    Header::of(state).text();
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
  run_on_all(kNotSaved, [&] { error.raise(); });
}

void Checkpoints::Impl::wait() {
  if (!std::exchange(writing_, false)) return;
  const Group::Call call(group(), "wait_for_checkpoint");
  run_on_all(kNotCompleted, [&] {
    if (is_main()) completion_.get();
  });
}

std::optional<fs::path> Checkpoints::Impl::best() {
  wait();
  const Group::Call call(group(), "best_checkpoint");
  fs::path path =
      run_on_main("cannot find the best checkpoint", [&] { return folder_.best().value_or(""); });
  return path.empty() ? std::nullopt : std::optional(std::move(path));
}

// Resuming

std::optional<fs::path> Checkpoints::Impl::resume(const ResumeOptions& options) {
  wait();
  const Group::Call call(group(), "resume");
  resumed_ = true;
  std::optional<detail::CheckpointFolder::Saved> found;
  fs::path path = run_on_main("cannot resume", [&] {
    found = options.from.empty() ? folder_.open_newest() : folder_.open(options.from);
    return found ? found->path : fs::path();
  });
  if (path.empty()) return std::nullopt;

  half_resumed_ = true;
  std::istringstream summary(run_on_main("cannot resume from " + path.string(), [&] {
    std::string absent;
    for (const Part& part : parts_) {
      if (!found->manifest.files.contains(part.file())) absent += " '" + part.name + "'";
    }
    if (!absent.empty() && !options.allow_new) {
      throw std::runtime_error("the run that saved it did not track" + absent +
                               "; resume({.allow_new = true}) goes on without");
    }
    if (!absent.empty())
      notice_on_main(path.string() + " lacks" + absent + ", whose present state is kept");
    for (const auto& file : found->manifest.files) {
      if (std::ranges::count(parts_, file.first, &Part::file) > 0) continue;
      notice_on_main(path.string() + " has " + file.first +
                     ", which is no longer tracked, so later checkpoints will lack it");
    }
    return c10::str(found->manifest.format, " ", found->manifest.world_size, absent);
  }));
  int saved_ranks = 0;
  summary >> resumed_format >> saved_ranks;

  const StateDict random = context->random_state();
  for (const Part& part : parts_) {
    if (summary.view().find("'" + part.name + "'") == std::string::npos)
      load(part, path, saved_ranks);
  }
  half_resumed_ = false;
  if (saved_ranks < group().size()) reseed_new_ranks(random, saved_ranks);
  if (saved_ranks != group().size()) {
    notice_on_main(
        c10::str("the world size has changed from ", saved_ranks, " to ", group().size(),
                 ". The model, the optimizer and the place in the data are exact; the size of "
                 "the global batch, the random numbers and other per-rank state are not"));
  }
  return path;
}

void Checkpoints::Impl::load(const Part& part, const fs::path& checkpoint, int saved_ranks) {
  const std::string failure = "cannot resume from " + checkpoint.string() + ": " + part.file();
  std::optional<detail::File> file;
  std::int64_t data_start = 0;
  const Header header = Header::parse(run_on_main(failure, [&] {
    const Header found = Header::read(file.emplace(detail::File::open(checkpoint / part.file())));
    data_start = found.data_start;
    return found.text();
  }));

  const std::string own = detail::rank_key(group().rank() % saved_ranks);
  StateDict state;
  StateDict targets;
  detail::Splits splits;
  run_on_all(failure, [&] {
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
  run_on_all(failure, [&] { error.raise(); });
  run_on_all(failure, [&] { part.load(state); });
}

/// Reseeds the ranks that the saved run did not have. Each has loaded an old rank's random state,
/// which is right only if all ranks are meant to draw the same numbers. `before` is this rank's
/// random state from before the resume.
void Checkpoints::Impl::reseed_new_ranks(const StateDict& before, int saved_ranks) {
  const at::Tensor loaded = context->random_state().at("cpu");
  // Compare the ranks' generator states, to learn whether they should draw different numbers. A
  // checkpoint saved by a single rank cannot show that, so then use the states before the resume.
  const auto streams = group().gather(detail::view_of(saved_ranks > 1 ? loaded : before.at("cpu")));
  if (group().rank() < saved_ranks || std::ranges::count(streams, streams[0]) == group().size()) {
    return;
  }
  at::manual_seed(std::hash<std::string>()(c10::str(group().rank(), detail::view_of(loaded))));
}

// Signals

void Checkpoints::Impl::watch(Loader loader) {
  loader.between_batches([this] {
    // A tracked Trainer or DataParallel already tells all ranks about any rank's SIGUSR1, SIGTERM
    // or SIGINT when it reduces gradients. Without one, that takes an all-reduce of its own.
    const auto is_model = [](const Part& part) { return part.accumulating != nullptr; };
    if (std::ranges::none_of(parts_, is_model)) share_signals();
    handle_requests();
  });
  loaders_.push_back(std::move(loader));
  defer_stops();
}

void Checkpoints::Impl::defer_stops() {
  if (!deferred_stop_) deferred_stop_.emplace();
}

void Checkpoints::Impl::save_if_signalled() {
  defer_stops();
  share_signals();
  handle_requests();
}

/// Runs an all-reduce that tells all ranks whether any has received SIGUSR1, SIGTERM or SIGINT.
void Checkpoints::Impl::share_signals() const {
  const Group::Call call(group(), "save_if_signalled");
  std::vector<double> nothing;
  context->sum_and_vote(nothing);
}

/// Saves a checkpoint if the ranks have learned that one of them received SIGUSR1, SIGTERM or
/// SIGINT; the last two then end the process. During gradient accumulation it does nothing, and the
/// request waits for a later call.
void Checkpoints::Impl::handle_requests() {
  const detail::Requests requests = context->requests;
  const auto is_open = [](const Part& part) { return part.accumulating && part.accumulating(); };
  if (!requests || std::ranges::any_of(parts_, is_open)) return;
  const auto attempt = [&](const auto& work) {
    try {
      work();
    } catch (const CheckpointError& failure) {
      notice_on_main(failure.what());
    }
  };
  attempt([&] { wait(); });
  attempt([&] {
    const fs::path path = save({});
    wait();
    notice_on_main("saved " + path.string() + (requests.stop_signal ? " before stopping" : ""));
  });
  if (requests.stop_signal == 0) return;
  std::fflush(nullptr);
  // Wait for all ranks. If one exited early, the launcher could kill the others before they have
  // flushed their output.
  const Group::Call call(group(), "stop");
  group().barrier();
  detail::die_by(requests.stop_signal);
}

}  // namespace accel
