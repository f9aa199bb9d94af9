// Feeds spoiled inputs to the parsers of what ranks, launchers and clients send, and of
// checkpoints.
//
// usage: fuzz FIRST_SEED COUNT     or     fuzz FIRST_SEED SECONDSs
// A seed decides the target and the input, so `fuzz SEED 1` prints and repeats a finding.
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <random>

#include <nlohmann/json.hpp>

#include "base/events.hpp"
#include "base/log.hpp"
#include "target.hpp"

namespace accel::fuzz {
namespace {

using nlohmann::json;

void collect(json& value, std::vector<json*>& all) {
  all.push_back(&value);
  if (!value.is_structured()) return;
  for (json& part : value) collect(part, all);
}

class Spoiler {
 public:
  explicit Spoiler(std::uint64_t seed) : dice_(seed) {}

  std::size_t below(std::size_t limit) { return dice_() % limit; }

  std::string spoil(const std::string& sample) {
    json whole = json::parse(sample);
    for (auto changes = 1 + below(4); changes > 0; --changes) {
      std::vector<json*> parts;
      collect(whole, parts);
      const json other = *parts[below(parts.size())];
      change(*parts[below(parts.size())], other);
    }
    std::string bytes = whole.dump(-1, ' ', false, json::error_handler_t::replace);
    switch (below(24)) {
      case 0: return bytes.substr(0, below(bytes.size()));
      case 1: bytes[below(bytes.size())] = static_cast<char>(below(256)); return bytes;
      case 2: return nested(bytes);
      default: return bytes;
    }
  }

 private:
  // Most changes keep the type, or the parser would refuse them all at once.
  void change(json& part, const json& other) {
    static const json kNumbers{-1,   0,         1,         2,         7,         255,
                               4096, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, UINT64_MAX};
    static const json kReals{-1.0, 0.0, 1e-300, 1e18, 1e300, -1e300};
    static const json kTexts{"",
                             "\n",
                             "%",
                             "%ff%1b[2J",
                             "\x1b]0;x\a",
                             "{}",
                             "{0} %s",
                             "Float[",
                             "[,]",
                             "all_reduce",
                             "recv",
                             "Connection closed by peer",
                             "Traceback (most recent call last):\n",
                             std::string(5000, 'x')};
    const auto one_of = [this](const json& list) { return list[below(list.size())]; };
    if (below(12) == 0) {
      part = other;
    } else if (part.is_number()) {
      part = one_of(part.is_number_float() ? kReals : kNumbers);
    } else if (part.is_boolean()) {
      part = !part.get<bool>();
    } else if (part.is_string()) {
      part = one_of(kTexts);
    } else if (part.is_array() && !part.empty() && below(2) == 0) {
      part.push_back(one_of(part));
    } else if (part.is_structured() && !part.empty()) {
      part.erase(std::next(part.begin(), static_cast<std::ptrdiff_t>(below(part.size()))));
    }
  }

  /// With a deep list in place of some member's value.
  std::string nested(std::string bytes) {
    constexpr std::size_t kDepth = 100'000;
    const std::size_t colon = bytes.find("\":", below(bytes.size()));
    if (colon == bytes.npos) return bytes;
    return bytes.insert(colon + 2,
                        std::string(kDepth, '[') + std::string(kDepth, ']') + ",\"other\":");
  }

  std::mt19937_64 dice_;
};

std::array<char, 64> accusation;

void accuse(int signal) {
  write_all(STDERR_FILENO, accusation.data());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void try_seed(std::uint64_t seed, bool shown) {
  constexpr unsigned kMostSeconds = 60;
  Spoiler spoiler(seed);
  const Target& target = targets()[spoiler.below(targets().size())];
  const std::string bytes = spoiler.spoil(target.samples[spoiler.below(target.samples.size())]);
  if (shown) std::cerr << target.name << ": " << bytes.substr(0, 4000) << '\n';
  std::snprintf(accusation.data(), accusation.size(), "\nfound by seed %lu, in %s\n", seed,
                target.name);
  alarm(kMostSeconds);
  target.take(bytes);
}

}  // namespace

const std::string& scratch() {
  static const std::string folder =
      std::filesystem::temp_directory_path() / ("accel-fuzz-" + std::to_string(getpid()));
  return folder;
}

}  // namespace accel::fuzz

// So that the sanitizers' findings, too, end in a signal.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" const char* __asan_default_options() { return "abort_on_error=1"; }
extern "C" const char* __ubsan_default_options() { return "abort_on_error=1"; }
// NOLINTEND(bugprone-reserved-identifier)

int main(int argc, char** argv) {
  using namespace accel;
  if (argc != 3) return std::cerr << "usage: fuzz FIRST_SEED COUNT|SECONDSs\n", 2;
  static std::array<char, 1 << 16> spare_stack;
  const stack_t stack{.ss_sp = spare_stack.data(), .ss_size = spare_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_handler = fuzz::accuse;
  action.sa_flags = SA_ONSTACK | SA_NODEFER;
  for (const int signal : {SIGABRT, SIGSEGV, SIGFPE, SIGALRM}) sigaction(signal, &action, nullptr);
  log::diversion = [](log::Level, std::string_view) {};
  std::filesystem::create_directory(fuzz::scratch());

  const std::uint64_t first = std::stoull(argv[1]), amount = std::stoull(argv[2]);
  const bool timed = std::string_view(argv[2]).ends_with('s');
  const double end = now() + static_cast<double>(amount);
  std::uint64_t count = 0;
  for (; timed ? now() < end : count < amount; ++count) fuzz::try_seed(first + count, amount == 1);
  std::filesystem::remove_all(fuzz::scratch());
  std::cout << count << " inputs, no finding\n";
}
