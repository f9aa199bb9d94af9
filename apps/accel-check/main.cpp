// The native worker of `accel test`. check.py is its twin for Python.

#include <cstdio>
#include <cstdlib>
#include <iostream>

#include <torch/version.h>

#include <accel/accelerator.hpp>

#include "checks.hpp"
#include "deadline.hpp"
#include "options.hpp"

namespace accel::check {
namespace {

using namespace std::chrono_literals;

constexpr int kExitTimeout = 124;

/// Runs checks under a deadline, prints rank 0's table, and ends the process on a failure.
class Runner {
 public:
  Runner(Options options, contract::Identity identity)
      : options_(std::move(options)), self_(std::move(identity)) {}

  void run_all() const {
    row("check", "result", "detail");
    const Accelerator accelerator = connect();
    for (const Check& check : checks()) {
      if (check.kind == Check::timing && self_.world_size == 1) continue;
      guard(check.name, [&] { run(accelerator, check); });
    }
    accelerator.print("All checks passed on ", self_.world_size,
                      self_.world_size > 1 ? " ranks." : " rank.");
  }

 private:
  Accelerator connect() const {
    // Longer than the deadline, whose message says more than LibTorch's would.
    const auto patience = std::chrono::ceil<std::chrono::milliseconds>(2 * options_.timeout + 10s);
    std::optional<Accelerator> accelerator;
    guard("connection", [&] { accelerator.emplace(AcceleratorOptions{.timeout = patience}); });
    const std::string backend = accelerator->backend();
    row("connection", "ok",
        c10::str(backend == "none" ? "no backend" : backend, " on ", accelerator->device().type(),
                 ", LibTorch " TORCH_VERSION));
    return *accelerator;
  }

  void run(const Accelerator& accelerator, const Check& check) const {
    const bool spoiled = check.name == options_.inject && self_.rank == self_.world_size - 1;
    std::string detail, problem;
    try {
      detail = check.run({accelerator, options_.world_size, spoiled});
    } catch (const Failure& failure) {
      problem = failure.what();
    }
    const auto problems = accelerator.gather(problem);
    std::vector<int> culprits;
    for (int rank = 0; rank < std::ssize(problems); ++rank) {
      if (!problems[rank].empty()) culprits.push_back(rank);
    }
    if (culprits.empty()) return row(check.name, "ok", detail);

    row(check.name, "FAILED", "on " + name_ranks(culprits));
    accelerator.barrier();  // Nobody leaves before that row is out.
    // A launcher blames the first rank to exit, so the others give the culprit time to be first.
    if (self_.rank != culprits[0]) std::this_thread::sleep_for(2s);
    leave(check.name, c10::str("failed on rank ", culprits[0], ": ", problems[culprits[0]]));
  }

  void guard(std::string_view check, const std::function<void()>& action) const {
    const Deadline deadline(self_, std::string(check), options_.timeout, [&](const auto& finding) {
      const std::string overdue = c10::str("overdue after ", options_.timeout.count(), " s");
      row(check, "FAILED", overdue);
      leave(check, c10::str("is ", overdue, ": ", finding, "; ", network_mend()), kExitTimeout);
    });
    try {
      action();
    } catch (const std::exception& error) {
      const std::string text = error.what();
      const std::string first_line = text.substr(0, text.find('\n'));
      if (first_line != text) std::cerr << text << '\n';
      row(check, "FAILED", c10::str("on rank ", self_.rank));
      leave(check, c10::str("failed on rank ", self_.rank, ": ", first_line, "; ", network_mend()));
    }
  }

  void row(std::string_view check, const char* result, const std::string& detail) const {
    if (self_.rank != 0) return;
    std::printf("%-14s%-8s%s\n", std::string(check).c_str(), result, detail.c_str());
    std::fflush(stdout);
  }

  /// Skips destructors, which would wait for the ranks that are stuck.
  [[noreturn]] static void leave(std::string_view check, const std::string& problem, int code = 1) {
    std::cerr << c10::str("check '", check, "' ", problem, '\n');
    std::_Exit(code);
  }

  Options options_;
  contract::Identity self_;
};

}  // namespace
}  // namespace accel::check

int main(int argc, char** argv) {
  using namespace accel;
  const auto options = check::parse_options(argc, argv);
  try {
    const auto identity = contract::read_identity(contract::current_variables());
    check::Runner(options, identity.value_or(contract::Identity{})).run_all();
  } catch (const std::invalid_argument& error) {
    std::cerr << "accel-check: " << error.what() << '\n';
    return 2;
  }
}
