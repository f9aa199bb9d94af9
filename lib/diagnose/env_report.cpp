#include "diagnose/env_report.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include <nlohmann/json.hpp>

#include "base/os/error.hpp"
#include "base/os/fd.hpp"
#include "diagnose/env_facts.hpp"
#include "host/answer.hpp"

namespace accel::diagnose {
namespace {

std::string as_json(const Facts& facts) {
  return facts.dump(2, ' ', false, Facts::error_handler_t::replace) + "\n";
}

Facts failure(const std::string& cause) { return {{"error", cause}}; }

/// Gathers facts in a child process. A thread would not do: a broken driver or a dead network
/// file system can hang a call for good, or crash it.
class Probe {
 public:
  Probe(double timeout, const std::function<Facts()>& gather)
      : timeout_(timeout), deadline_(host::deadline_in(timeout)) {
    Pipe pipe = make_pipe();
    pid_ = fork();
    if (pid_ < 0) fault_ = "cannot start a process: " + errno_text();
    if (pid_ == 0) run(gather, pipe.write);
    answer_ = std::move(pipe.read);
  }

  Facts result() const {
    if (pid_ < 0) return failure(fault_);
    const auto answer = host::read_answer(answer_, deadline_);
    if (!answer) {
      kill(pid_, SIGKILL);  // It is not waited for, as it may be stuck in the kernel.
      return failure("no answer within " + text::duration(timeout_));
    }
    int status = 0;
    waitpid(pid_, &status, 0);
    Facts facts = Facts::parse(*answer, nullptr, false);
    if (facts.is_discarded())
      return failure("the probe " + ExitStatus::from_wait(status).describe());
    return facts;
  }

 private:
  [[noreturn]] static void run(const std::function<Facts()>& gather, const Fd& answer) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // Whoever reads the report must not wait for a stuck probe to close these.
    const Fd nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
    dup2(nowhere.get(), STDOUT_FILENO);
    dup2(nowhere.get(), STDERR_FILENO);
    try {
      write_all(answer.get(), as_json(gather()));
    } catch (const std::exception& error) {
      write_all(answer.get(), as_json(failure(error.what())));
    }
    _exit(0);
  }

  double timeout_;
  host::Deadline deadline_;
  pid_t pid_ = -1;
  Fd answer_;
  std::string fault_;
};

}  // namespace

std::string env_report(const EnvRequest& request) {
  const host::Host& host = request.host;
  const double timeout = request.timeout;
  const Probe gpus(timeout, [&] { return gpu_facts(host); });
  const Probe system(timeout, [&] { return system_facts(host); });
  const Facts config =
      Probe(timeout, [&] { return config_facts(request.load_settings()); }).result();
  const std::string asked = config.value("/settings/python/value"_json_pointer, "");
  // The extra second lets the probe end a Python that hangs, and say which one it was.
  const Probe python(timeout + 1, [&] { return python_facts(host, asked, timeout); });

  const Facts report{{"accel", build_facts(request.build, host)},
                     {"system", system.result()},
                     {"gpus", gpus.result()},
                     {"python", python.result()},
                     {"scheduler", scheduler_facts(host)},
                     {"variables", variable_facts(host.environment)},
                     {"config", config}};
  return request.json ? as_json(report) : as_markdown(report);
}

std::string settings_report(const config::Loaded& loaded, bool json) {
  const Facts facts = config_facts(loaded);
  return json ? as_json(facts) : settings_table(facts);
}

}  // namespace accel::diagnose
