// Tests saving, resuming and pruning checkpoints, including damaged ones and failed writes.
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "runtime/folder.hpp"

namespace {

/// A run whose whole state is a counter.
struct Run {
  explicit Run(int keep = 3, bool background = false)
      : checkpoints(acc(), kFolder, {.keep = keep, .background = background}) {
    checkpoints.track("count", count);
    checkpoints.resume();
  }

  void advance(int saves) {
    for (int i = 0; i < saves; ++i) {
      ++count;
      checkpoints.save();
    }
  }

  int count = 0;
  accel::Checkpoints checkpoints;
};

void replace_in(const fs::path& path, const std::string& before, const std::string& after) {
  std::string text(fs::file_size(path), '\0');
  std::ifstream(path).read(text.data(), std::ssize(text));
  std::ofstream(path) << text.replace(text.find(before), before.size(), after);
}

}  // namespace

TEST_CASE_METHOD(CleanFolder, "each rank gets its own state and random numbers back") {
  acc().set_seed(1, /*per_rank=*/true);
  double number = acc().rank() + 0.5;
  std::string text(acc().rank(), 'x');
  at::Tensor tensor = at::full({acc().rank() + 1}, 7, acc().device());
  accel::Checkpoints checkpoints(acc(), kFolder);
  checkpoints.track("number", number);
  checkpoints.track("text", text);
  checkpoints.track("tensor", tensor);
  CHECK(!checkpoints.resume());
  const fs::path path = checkpoints.save();
  const at::Tensor draw = at::rand({3}, acc().device());

  number = 0, text = "other", tensor = at::zeros({9}, acc().device());
  CHECK(checkpoints.resume() == path);
  CHECK(number == acc().rank() + 0.5);
  CHECK(text == std::string(acc().rank(), 'x'));
  CHECK(values_of(tensor) == std::vector<std::int64_t>(acc().rank() + 1, 7));
  CHECK(at::rand({3}, acc().device()).equal(draw));
}

TEST_CASE_METHOD(CleanFolder, "numbering goes on after a resume, and only old checkpoints go") {
  Run(2).advance(3);
  meanwhile([] {
    fs::create_directory(kFolder / "checkpoint-000004.partial");
    fs::create_directory(kFolder / "checkpoint-500");
  });
  Run resumed(2);
  CHECK(resumed.count == 3);
  resumed.advance(1);
  CHECK(listing() == Names{"checkpoint-000003", "checkpoint-000004", "checkpoint-500"});
}

TEST_CASE_METHOD(CleanFolder, "any damage sends a resume to the checkpoint before") {
  const fs::path newest = kFolder / "checkpoint-000002";
  const std::vector<std::function<void()>> damages{
      [&] { fs::remove(newest / "count.safetensors"); },
      [&] { fs::resize_file(newest / "random.safetensors", 100); },
      [&] { replace_in(newest / "count.safetensors", "I32", "U32"); },
      [&] { fs::remove(newest / "manifest.json"); },
      [&] { fs::resize_file(newest / "manifest.json", 20); },
      [&] { replace_in(newest / "manifest.json", "\"world_size\": ", "\"world_size\": 1"); },
      [&] { replace_in(newest / "manifest.json", "\"format\": 2", "\"format\": 3"); },
      [&] { fs::resize_file(newest / "count.safetensors", 600LL << 30); },
      [&] { fs::resize_file(newest / "manifest.json", 600LL << 30); },
      [&] {
        fs::remove(newest / "count.safetensors");
        mkfifo((newest / "count.safetensors").c_str(), 0600);
      },
  };
  for (const auto& damage : damages) {
    const CleanFolder fresh;
    Run(2).advance(2);
    meanwhile(damage);
    Run resumed(2);
    CHECK(resumed.count == 1);
    resumed.advance(1);
    CHECK(listing() ==
          Names{"checkpoint-000001", "checkpoint-000002.damaged", "checkpoint-000003"});
  }
}

TEST_CASE_METHOD(CleanFolder, "a run never starts afresh over checkpoints that it cannot use") {
  Run().advance(1);
  const fs::path manifest = kFolder / "checkpoint-000001" / "manifest.json";
  CHECK_CONTAINS(error_of([] { accel::Checkpoints(acc(), kFolder).save(); }), "call resume()");
  CHECK_CONTAINS(error_of([] {
                   accel::Checkpoints checkpoints(acc(), kFolder);
                   std::string added;
                   checkpoints.track("added", added);
                   checkpoints.resume();
                 }),
                 "did not track 'added'");
  meanwhile([&] { fs::remove(manifest); });
  CHECK_CONTAINS(error_of([] { Run(); }), "every checkpoint in checkpoints_test is damaged");
  CHECK(listing() == Names{"checkpoint-000001"});
}

TEST_CASE_METHOD(CleanFolder, "two runs cannot save to one folder") {
  Run first;
  first.advance(1);
  Run second;
  CHECK_CONTAINS(error_of([&] { second.advance(1); }), "another running job");
}

TEST_CASE_METHOD(CleanFolder, "a job cannot prune what another saved after it had resumed") {
  for (const int earlier : {0, 2}) {
    const CleanFolder fresh;
    Run(1).advance(earlier);
    Run late(1);
    Run(1).advance(3);
    CHECK_CONTAINS(error_of([&] { late.advance(1); }), "another job has saved");
    CHECK(Run().count == earlier + 3);
    late.checkpoints.resume();
    late.advance(1);
    CHECK(Run().count == earlier + 4);
  }
}

TEST_CASE_METHOD(CleanFolder, "a number comes back only as the type that it had") {
  const auto resume_as = [](auto value, const char* name = "x") {
    accel::Checkpoints checkpoints(acc(), kFolder);
    checkpoints.track(name, value);
    return error_of([&] { checkpoints.resume(); });
  };
  double saved = 0.5;
  at::Tensor tensor = at::full({2}, 0.5);
  accel::Checkpoints checkpoints(acc(), kFolder);
  checkpoints.track("x", saved);
  checkpoints.track("shared", tensor, accel::Scope::shared);
  checkpoints.track("own", tensor);
  checkpoints.save();
  CHECK(resume_as(0.0).empty());
  CHECK_CONTAINS(resume_as(std::int64_t{0}), "saved as Double[], but is now Long");
  CHECK_CONTAINS(resume_as(0.0F), "is now Float");
  CHECK_CONTAINS(resume_as(std::string()), "is now text");
  CHECK_CONTAINS(resume_as(at::zeros({2}, at::kLong), "own"), "is now Long");
  CHECK_CONTAINS(resume_as(at::zeros({2}), "shared"), "Scope::shared");
}

TEST_CASE_METHOD(CleanFolder, "a resume that fails half-way leaves nothing that could be saved") {
  Run().advance(1);
  double count = 0;
  accel::Checkpoints checkpoints(acc(), kFolder, {.keep = 1});
  checkpoints.track("count", count);
  CHECK_THROWS_AS(checkpoints.resume(), accel::CheckpointError);
  CHECK_CONTAINS(error_of([&] { checkpoints.save(); }), "half loaded");
}

TEST_CASE_METHOD(CleanFolder, "the best checkpoint stays, and any one can be resumed") {
  {
    Run run(1);
    CHECK(!run.checkpoints.best());
    for (const double loss : {3.0, 1.0, double{NAN}, 2.0}) {
      ++run.count;
      run.checkpoints.save(loss);
    }
  }
  Run run(1);
  run.advance(1);
  CHECK(listing() == Names{"checkpoint-000002", "checkpoint-000005"});
  CHECK(run.checkpoints.resume({.from = run.checkpoints.best().value()}) ==
        kFolder / "checkpoint-000002");
  CHECK(run.count == 2);
  CHECK(run.checkpoints.save(0.5) == kFolder / "checkpoint-000006");
  CHECK(listing() == Names{"checkpoint-000006"});
  CHECK_CONTAINS(error_of([&] { run.checkpoints.resume({.from = "nowhere"}); }), "no checkpoint");
  CHECK_CONTAINS(error_of([&] { run.checkpoints.resume({.from = kFolder}); }), "is missing");
}

TEST_CASE_METHOD(CleanFolder, "what is newly tracked keeps its value, if that is allowed") {
  Run().advance(2);
  int count = 0;
  int added = 7;
  accel::Checkpoints checkpoints(acc(), kFolder);
  checkpoints.track("added", added);
  checkpoints.track("count", count);
  CHECK(checkpoints.resume({.allow_new = true}));
  CHECK((count == 2 && added == 7));
}

TEST_CASE_METHOD(CleanFolder, "a save in the background has the state of its call") {
  {
    Run run(2, /*background=*/true);
    run.advance(3);
    run.count = 99;
  }
  CHECK(listing() == Names{"checkpoint-000002", "checkpoint-000003"});
  CHECK(Run().count == 3);
}

TEST_CASE_METHOD(CleanFolder, "a save that fails in the background is reported by the next call") {
  Run run(1, /*background=*/true);
  run.advance(1);
  run.checkpoints.wait();
  // A file with the checkpoint's name makes only the last step of the save fail, the rename.
  meanwhile([] { std::ofstream(kFolder / "checkpoint-000002") << "in the way"; });
  run.advance(1);
  CHECK_CONTAINS(error_of([&] { run.advance(1); }), "in the background was not saved");
  CHECK(listing() == Names{"checkpoint-000001", "checkpoint-000002"});
  meanwhile([] { fs::remove(kFolder / "checkpoint-000002"); });
  run.advance(1);
  run.checkpoints.wait();
  CHECK(Run().count == 4);
}

TEST_CASE_METHOD(CleanFolder, "tensors larger than a piece come back, in any layout") {
  const at::Tensor values = at::arange(1'500'000, acc().device()).view({1500, 1000}) + acc().rank();
  at::Tensor own = values.t();
  at::Tensor shared = values.to(at::kFloat) - acc().rank();
  accel::Checkpoints checkpoints(acc(), kFolder);
  checkpoints.track("own", own);
  checkpoints.track("shared", shared, accel::Scope::shared);
  checkpoints.save();
  own = at::zeros_like(own);
  shared = at::zeros_like(shared, at::kDouble);
  checkpoints.resume();
  CHECK(own.equal(values.t()));
  CHECK(shared.equal(values.to(at::kDouble) - acc().rank()));
}

TEST_CASE_METHOD(CleanFolder, "a save that finds no room fails on every rank and loses nothing") {
  Run run(1);
  run.advance(1);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tiny{.rlim_cur = 1000, .rlim_max = usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  const std::string error = error_of([&] { run.advance(1); });
  setrlimit(RLIMIT_FSIZE, &usual);
  CHECK_CONTAINS(error, "earlier ones are kept: cannot write");
  CHECK(listing() == Names{"checkpoint-000001"});
  CHECK(Run().count == 1);
  run.advance(1);
  CHECK(Run().count == 3);
}

TEST_CASE_METHOD(CleanFolder, "one rank's SIGUSR1 makes all save once, in a loop with no loader") {
  Run run;
  for (run.count = 0; run.count < 5; ++run.count) {
    if (run.count == 2 && acc().rank() == acc().world_size() - 1) std::raise(SIGUSR1);
    run.checkpoints.save_if_signalled();
  }
  CHECK(listing() == Names{"checkpoint-000001"});
  CHECK(Run().count == 2);
}

TEST_CASE_METHOD(CleanFolder, "a tracked loader serves a signal also where nothing is trained") {
  auto loader = acc().shard({at::arange(4 * acc().world_size())}, {});
  accel::Checkpoints checkpoints(acc(), kFolder);
  checkpoints.track("loader", loader);
  for (const auto& batch : loader.epoch()) {
    if (batch.data.item<int>() == 0) std::raise(SIGUSR1);
  }
  REQUIRE(checkpoints.resume());
  auto rest = loader.epoch();
  CHECK(std::ranges::distance(rest.begin(), rest.end()) == 3);
}

TEST_CASE("a name must be new, and fit for a file") {
  accel::Checkpoints checkpoints(acc(), kFolder);
  int number = 0;
  CHECK_CONTAINS(error_of([&] { checkpoints.track("../up", number); }), "cannot name a file");
  CHECK_CONTAINS(error_of([&] { checkpoints.track("random", number); }), "already tracked");
}

TEST_CASE("safetensors files keep every type and shape, and a cut one is refused") {
  const fs::path path = "state" + std::to_string(acc().rank()) + ".safetensors";
  const at::Tensor numbers = at::arange(6, acc().device()).view({2, 3});
  const accel::StateDict state{{"bool", numbers.gt(2)},
                               {"transposed", numbers.t()},
                               {"half", numbers.to(at::kBFloat16)},
                               {"scalar", numbers[1][1].to(at::kDouble)},
                               {"empty", numbers.narrow(0, 0, 0)}};
  accel::save_safetensors(path, state);
  const auto loaded = accel::load_safetensors(path);
  CHECK(loaded.size() == state.size());
  for (const auto& [name, tensor] : state) {
    CHECK(loaded.at(name).scalar_type() == tensor.scalar_type());
    CHECK(loaded.at(name).equal(tensor.cpu()));
  }

  accel::save_safetensors(path, {{"none", at::empty({0, 10'000'000'000, 1, 1, 1, 1, 1})}});
  replace_in(path, "1,1,1,1,1", "999999999");
  CHECK_CONTAINS(error_of([&] { accel::load_safetensors(path); }), "does not fit its bytes");
  accel::save_safetensors(path, state);
  replace_in(path, "[3,2]", "[9,9]");
  CHECK_CONTAINS(error_of([&] { accel::load_safetensors(path); }), "does not fit its bytes");
  accel::save_safetensors(path, state);
  for (auto size = fs::file_size(path); size-- > 0;) {
    fs::resize_file(path, size);
    CHECK_CONTAINS(error_of([&] { accel::load_safetensors(path); }),
                   "not a whole safetensors file");
  }
  fs::remove(path);
}
