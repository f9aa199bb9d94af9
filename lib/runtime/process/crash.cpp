#include "process/crash.hpp"

#include <cxxabi.h>
#include <execinfo.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <fstream>

#include <c10/util/Exception.h>
#include <c10/util/Type.h>

#include <accel/contract.hpp>

#include "process/signals.hpp"
#include "process/stack.hpp"

namespace accel::detail {
namespace {

struct FatalSignal {
  int number;
  std::string_view name;
};

constexpr std::array<FatalSignal, 5> kFatalSignals{{
    {SIGSEGV, "SIGSEGV (segmentation fault)"},
    {SIGBUS, "SIGBUS (bus error)"},
    {SIGFPE, "SIGFPE (arithmetic error)"},
    {SIGILL, "SIGILL (illegal instruction)"},
    {SIGABRT, "SIGABRT (aborted)"},
}};
constexpr unsigned kSecondsForSymbols = 3;

std::atomic<long> reporting_thread = 0;

void write_error(std::string_view text) {
  while (!text.empty()) {
    const auto written = write(STDERR_FILENO, text.data(), text.size());
    if (written < 0 && errno != EINTR) return;
    text.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

/// Lets the first thread that crashes write the report, and blocks any other thread until the
/// process ends. Returns false if the reporting thread has crashed again while reporting.
bool begin_report() {
  const long self = syscall(SYS_gettid);
  long reporter = 0;
  if (reporting_thread.compare_exchange_strong(reporter, self)) return true;
  if (reporter == self) return false;
  while (true) pause();
}

std::string describe_current_exception() {
  const std::type_info* type = abi::__cxa_current_exception_type();
  if (!type) return "call of std::terminate, as by a std::thread that was never joined";
  const std::string name = c10::demangle(type->name());
  try {
    throw;
  } catch (const c10::Error& error) {
    return name + ": " + error.what_without_backtrace();
  } catch (const std::exception& error) {
    return name + ": " + error.what();
  } catch (...) {
    return "exception of type " + name;
  }
}

// An uncaught exception does not unwind the stack, so this handler still sees the frames of the
// throw.
[[noreturn]] void on_terminate() {
  if (begin_report()) {
    Addresses addresses;
    const std::string message = describe_current_exception();
    const std::string stack = format_stack(stack_from(__builtin_return_address(0), addresses));
    if (const char* path = std::getenv(contract::kErrorFile)) {
      std::ofstream(path) << contract::to_json({.message = message, .stack = stack});
    }
    std::fflush(nullptr);
    write_error("Uncaught " + message + "\n" + stack);
  }
  std::_Exit(1);
}

/// Prints the stack from a child process, and returns true if that worked.
///
/// Reading symbols allocates memory, and the crash may have left the heap locked or corrupt, so the
/// attempt may hang or crash. The child is made with clone(), because fork() runs handlers that
/// take the heap's locks.
bool print_stack_from_copy(std::span<void* const> addresses) {
  const long copy = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (copy == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    for (const auto& fatal : kFatalSignals) std::signal(fatal.number, SIG_DFL);
    restore_default(SIGALRM);
    alarm(kSecondsForSymbols);
    write_error(format_stack(addresses));
    std::_Exit(0);
  }
  int status = -1;
  while (copy > 0 && waitpid(copy, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

void on_fatal_signal(int number, siginfo_t* info, void*) {
  const void* const handler_caller = __builtin_return_address(0);
  // A fatal signal sent with kill(), such as accel's SIGABRT to a hung rank, is meant to show where
  // the program is stuck. Any thread may receive it, so pass it on to the main thread, whose stack
  // shows that.
  if (info->si_code == SI_USER && syscall(SYS_gettid) != getpid()) {
    syscall(SYS_tgkill, getpid(), getpid(), number);
    return;
  }
  if (begin_report()) {
    write_error("\n");
    write_error(contract::kCrashMarker);
    write_error(std::ranges::find(kFatalSignals, number, &FatalSignal::number)->name);
    write_error("\n");
    Addresses addresses;
    // Skip the first frame, which is the C library's signal trampoline.
    const auto frames = stack_from(handler_caller, addresses).subspan(1);
    if (!print_stack_from_copy(frames)) {
      backtrace_symbols_fd(frames.data(), frames.size(), STDERR_FILENO);
    }
  }
  die_by(number);
}

}  // namespace

void report_crashes() {
  prepare_backtrace();

  // After a stack overflow, the handler needs a separate stack to run on.
  static std::array<char, 1 << 20> spare_stack;
  stack_t stack{};
  if (sigaltstack(nullptr, &stack) == 0 && (stack.ss_flags & SS_DISABLE)) {
    stack = {.ss_sp = spare_stack.data(), .ss_size = spare_stack.size()};
    sigaltstack(&stack, nullptr);
  }
  for (const auto& fatal : kFatalSignals) handle_if_default(fatal.number, on_fatal_signal);
  if (std::get_terminate() == __gnu_cxx::__verbose_terminate_handler) {
    std::set_terminate(on_terminate);
  }
}

}  // namespace accel::detail
