#include "process/system_call.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <sstream>

#include "base/os/fd.hpp"

namespace accel::detail {
namespace {

#if defined(__x86_64__)
constexpr bool kKnowsRegisters = true;

auto& result_in(ucontext_t& context) { return context.uc_mcontext.gregs[REG_RAX]; }

bool follows(const SystemCall& call, const ucontext_t& context) {
  const auto in = [&](int name) { return std::uintptr_t(context.uc_mcontext.gregs[name]); };
  return call.program_counter == in(REG_RIP) && call.stack_pointer == in(REG_RSP) &&
         call.arguments ==
             std::array{in(REG_RDI), in(REG_RSI), in(REG_RDX), in(REG_R10), in(REG_R8), in(REG_R9)};
}
#elif defined(__aarch64__)
constexpr bool kKnowsRegisters = true;

auto& result_in(ucontext_t& context) { return context.uc_mcontext.regs[0]; }

bool follows(const SystemCall& call, const ucontext_t& context) {
  const mcontext_t& saved = context.uc_mcontext;
  // The result has taken the first argument's register.
  for (std::size_t i = 1; i < call.arguments.size(); ++i) {
    if (call.arguments[i] != saved.regs[i]) return false;
  }
  return call.program_counter == saved.pc && call.stack_pointer == saved.sp &&
         call.number == static_cast<long>(saved.regs[8]);
}
#else
constexpr bool kKnowsRegisters = false;

auto& result_in(ucontext_t& context) { return context.uc_flags; }

bool follows(const SystemCall&, const ucontext_t&) { return false; }
#endif

/// For these the kernel keeps the deadline until the handler returns. Most others have an absolute
/// one, or have written the time that is left into their argument.
bool kernel_keeps_deadline(const SystemCall& call) {
  switch (call.number) {
#ifdef SYS_poll
    case SYS_poll:
#endif
    case SYS_futex:
    case SYS_nanosleep:
    case SYS_restart_syscall: return true;
    case SYS_clock_nanosleep: return (call.arguments[1] & TIMER_ABSTIME) == 0;
    default: return false;
  }
}

}  // namespace

std::optional<SystemCall> system_call_of(pid_t thread) {
  const auto text = read_file("/proc/self/task/" + std::to_string(thread) + "/syscall");
  if (!text) return std::nullopt;
  SystemCall call;
  if (text->starts_with("running") || text->starts_with("-1")) return call;
  std::istringstream fields(*text);
  fields.imbue(std::locale::classic());
  fields >> call.number >> std::hex;
  for (auto& argument : call.arguments) fields >> argument;
  fields >> call.stack_pointer >> call.program_counter;
  return fields && kKnowsRegisters ? std::optional(call) : std::nullopt;
}

bool was_cut_short(const SystemCall& call, ucontext_t& context) {
  // An interrupted close() has closed its descriptor all the same.
  return follows(call, context) && static_cast<long>(result_in(context)) == -EINTR &&
         call.number != SYS_close;
}

void finish_call(const SystemCall& call, ucontext_t& context) {
  const auto& [a, b, c, d, e, f] = call.arguments;
  const long result =
      syscall(kernel_keeps_deadline(call) ? SYS_restart_syscall : call.number, a, b, c, d, e, f);
  result_in(context) = result == -1 ? -errno : result;
}

}  // namespace accel::detail
