// Tests that a resumed program either matches the uninterrupted run or gets a clear error.
#include "runtime/folder.hpp"
#include "runtime/net.hpp"

namespace {

/// A run with twelve batches in each epoch. It records the samples that it trains on, so that two
/// runs can be compared.
struct Run {
  explicit Run(std::int64_t max_batches = 0, const accel::TrainerOptions& options = {})
      : trainer(acc().prepare(net, optimizer, options)),
        loader(acc().shard({samples(12 * acc().world_size(), 1)},
                           {.shuffle = true, .seed = 1, .max_batches = max_batches})) {
    checkpoints.track("model", trainer);
    checkpoints.track("loader", loader);
    checkpoints.track("history", history);
    checkpoints.resume();
  }

  void step(const accel::Batch& batch) {
    trainer.step(batch, [&] { return net.loss(batch.data, -batch.data); });
    history += c10::str(batch.indices.item<int>(), " ");
    if (trainer.updates() == save_at) checkpoints.save();
  }

  Net net{0};
  torch::optim::SGD optimizer = sgd(net);
  accel::Trainer trainer;
  accel::Loader loader;
  accel::Checkpoints checkpoints{acc(), kFolder, {.keep = 1}};
  std::string history;
  std::int64_t save_at = 0;
};

using Program = std::function<void(Run&)>;

/// Runs the program to its end, and again from its checkpoint. Returns "same" or "differs" for the
/// two runs, or the error that the resumed run threw.
std::string after_resume(const Program& program, std::int64_t save_at, std::int64_t cap = 0) {
  const CleanFolder fresh;
  std::string unbroken;
  {
    Run run(cap);
    run.save_at = save_at;
    program(run);
    unbroken = run.history;
  }
  Run run(cap);
  REQUIRE(run.trainer.updates() > 0);
  const std::string error = error_of([&] { program(run); });
  return !error.empty() ? error : run.history == unbroken ? "same" : "differs";
}

void three_epochs(Run& run, const std::function<void(std::int64_t)>& after_each = {}) {
  for (auto epoch = run.loader.current_epoch(); epoch < 3; ++epoch) {
    for (const auto& batch : run.loader.epoch(epoch)) run.step(batch);
    if (after_each) after_each(epoch);
  }
}

void look_at(accel::Loader::Epoch epoch) {
  for (const auto& batch : epoch) CHECK(batch.data.defined());
}

/// Returns a program that breaks out of each epoch after five batches, and saves after the epoch
/// `saved_epoch`.
Program capped(std::int64_t saved_epoch) {
  return [=](Run& run) {
    for (auto epoch = run.loader.current_epoch(); epoch < 4; ++epoch) {
      for (int given = 0; const auto& batch : run.loader.epoch(epoch)) {
        run.step(batch);
        if (++given == 5) break;
      }
      if (epoch == saved_epoch) run.checkpoints.save();
    }
  };
}

}  // namespace

TEST_CASE("a peek at one batch changes nothing in a resumed run") {
  for (const int save_at : {11, 12, 17}) {
    const auto numbered = [](Run& run) {
      auto peek = std::optional(run.loader.epoch(run.loader.current_epoch()));
      const bool has_data = (*peek->begin()).data.defined();
      CHECK(has_data);
      peek.reset();
      three_epochs(run);
    };
    const auto next_and_kept = [](Run& run) {
      const auto peek = run.loader.epoch();
      three_epochs(run);
    };
    CHECK_CONTAINS(after_resume(numbered, save_at), save_at == 12 ? "no batch left" : "same");
    CHECK(after_resume(next_and_kept, save_at) == "same");
  }
}

TEST_CASE("a second pass over the loader does not move the saved position") {
  const auto evaluates = [](Run& run) {
    three_epochs(run, [&](std::int64_t epoch) {
      look_at(run.loader.epoch());
      if (epoch == 0) run.checkpoints.save();
    });
  };
  const auto saves_while_evaluating = [](Run& run) {
    three_epochs(run, [&](std::int64_t epoch) {
      for (const auto& batch : run.loader.epoch(epoch)) {
        if (epoch == 1 && batch.last) run.checkpoints.save();
      }
    });
  };
  CHECK(after_resume(evaluates, 0) == "same");
  CHECK(after_resume(saves_while_evaluating, 0) == "same");

  const auto looks_first = [](Run& run) {
    const auto epoch = run.loader.current_epoch();
    look_at(run.loader.epoch(epoch));
    for (const auto& batch : run.loader.epoch(epoch)) run.step(batch);
  };
  for (const int save_at : {5, 11, 12}) {
    CHECK_CONTAINS(after_resume(looks_first, save_at), "a loader of its own");
  }
}

TEST_CASE("epochs that are capped with a break resume alike, or name max_batches") {
  CHECK(after_resume(capped(1), 0) == "same");
  // After the first break, the loader cannot yet tell a cap on each epoch from the end of the run.
  CHECK_CONTAINS(after_resume(capped(0), 0), "max_batches");
  // The program's own batch counter restarts at 0 after the resume, so it breaks too late.
  CHECK_CONTAINS(after_resume(capped(-1), 2), "max_batches");
  CHECK_CONTAINS(after_resume(capped(-1), 7), "max_batches");
  for (const int save_at : {2, 5, 7}) {
    CHECK(after_resume([](Run& run) { three_epochs(run); }, save_at, /*cap=*/5) == "same");
  }
}

TEST_CASE_METHOD(CleanFolder,
                 "a run that breaks off and saves goes on in the middle of its epoch") {
  const auto until = [](std::int64_t updates) {
    Run run;
    while (run.trainer.updates() < updates) {
      for (const auto& batch : run.loader.epoch()) {
        run.step(batch);
        if (run.trainer.updates() == updates) break;
      }
    }
    run.checkpoints.save();
    return run.history;
  };
  const std::string unbroken = until(30);
  meanwhile([] { fs::remove_all(kFolder); });
  for (const int updates : {4, 8, 16}) until(updates);
  CHECK(until(30) == unbroken);
}

TEST_CASE_METHOD(CleanFolder, "weights that are not finite never push out the last good ones") {
  {
    Run run(0, {.skip_nonfinite = false});
    run.trainer.step([&] { return run.net.shared->bias.sum(); });
    run.checkpoints.save(2);
    run.trainer.step([&] { return run.net.shared->bias.sum(); });
    run.checkpoints.save();
    run.trainer.step([&] { return run.net.shared->bias.sum() * NAN; });
    for (int i = 0; i < 3; ++i) run.checkpoints.save(1);
  }
  CHECK(listing() == Names{"checkpoint-000001", "checkpoint-000002", "checkpoint-000005"});
  Run resumed;
  CHECK(resumed.trainer.updates() == 2);
  CHECK(resumed.net.shared->bias.isfinite().all().item<bool>());
}

TEST_CASE("a batch that was given but not trained on before the save is given again") {
  for (const int updates : {5, 11, 12, 17}) {
    const auto saves_first = [=](Run& run) {
      for (auto epoch = run.loader.current_epoch(); epoch < 2; ++epoch) {
        for (const auto& batch : run.loader.epoch(epoch)) {
          if (run.trainer.updates() == updates) run.checkpoints.save();
          run.step(batch);
        }
      }
    };
    CHECK(after_resume(saves_first, 0) == "same");
  }
  const CleanFolder fresh;
  for (const int until : {5, 12}) {
    Run run;
    for (const auto& batch : run.loader.epoch(0)) {
      if (run.trainer.updates() == until) break;
      run.step(batch);
    }
    CHECK(run.trainer.updates() == until);
    run.checkpoints.save();
  }
}

TEST_CASE_METHOD(CleanFolder,
                 "a damaged checkpoint is not the best, and one without a manifest is not pruned") {
  Run run;
  const fs::path lowest = run.checkpoints.save(1);
  const fs::path next = run.checkpoints.save(2);
  meanwhile([&] { fs::resize_file(lowest / "model.safetensors", 8); });
  CHECK(run.checkpoints.best() == next);
  meanwhile([&] { fs::remove(lowest / "manifest.json"); });
  run.checkpoints.save(0);
  CHECK(listing() == Names{"checkpoint-000001", "checkpoint-000003"});
}

TEST_CASE_METHOD(CleanFolder, "a NaN from before_update is skipped, and a resume forgets a stop") {
  std::function<void()> hook;
  Run run(0, {.before_update = [&] { hook(); }});
  hook = [&] { run.net.shared->bias.mutable_grad().fill_(NAN); };
  run.checkpoints.save();
  run.trainer.request_stop();
  CHECK(run.trainer.step([&] { return run.net.shared->bias.sum(); }).skipped);
  CHECK(run.net.shared->bias.isfinite().all().item<bool>());
  CHECK(run.trainer.should_stop());
  run.checkpoints.resume();
  CHECK_FALSE(run.trainer.should_stop());
}

TEST_CASE("a loader that was saved in mid-epoch refuses another order") {
  const Tensor data = samples(4 * acc().world_size(), 1);
  accel::Loader plain = acc().shard({data}, {});
  const auto epoch = plain.epoch();
  accel::Loader shuffled = acc().shard({data}, {.shuffle = true});
  CHECK_CONTAINS(error_of([&] { shuffled.load_state(plain.state()); }), "'shuffle'");
}
