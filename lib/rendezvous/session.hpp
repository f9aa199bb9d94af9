#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/children.hpp"
#include "base/os/error.hpp"
#include "host/host.hpp"
#include "plan/job.hpp"
#include "rendezvous/notice.hpp"

namespace accel::rendezvous {

inline constexpr std::size_t kLargestOutcome = 2 << 20;

/// This launcher's tie to the job's other launchers, of which there may be none. It carries notices
/// and outcomes, and leaves their meaning to the supervisor.
class Session {
 public:
  struct Response {
    std::string host;
    std::string bytes;  ///< Empty if none came in time.
  };
  using OnAnswers = std::function<void(const std::vector<Response>&)>;

  /// Called from the event loop, never from within a call to the Session.
  class Listener {
   public:
    /// All launchers are there and agree.
    virtual void met(const plan::Membership& membership) = 0;
    /// Another launcher announced `notice` in the current attempt.
    virtual void noticed(const Notice& notice) = 0;
    /// Every launcher has concluded the attempt. All get the same outcomes, in launcher order.
    virtual void concluded(const std::vector<std::string>& outcomes) = 0;
    /// The same, once every launcher that has not concluded has called `share`.
    virtual void surveyed(const std::vector<std::string>& outcomes) = 0;
    /// Another launcher has a question.
    virtual void asked(const std::string& question,
                       std::function<void(const std::string&)> answer) = 0;
    /// The store's host is to run in the job's Python. `then` gets the best way to start that.
    virtual void needs_python(std::function<void(const Spawner&)> then) { then(spawn); }
    /// The job cannot go on: machines are missing, disagree, were stopped while meeting, or are
    /// lost. Nothing is called after this.
    virtual void broke(const Error& error) = 0;

   protected:
    ~Listener() = default;
  };

  virtual ~Session() = default;

  /// Starts an attempt, with a fresh port for the workers' store.
  virtual void meet(int attempt) = 0;
  virtual void announce(const Notice& notice) = 0;
  /// Asks the other launchers, if an attempt runs. `then` may be called at once.
  virtual void ask(const std::string& /*question*/, double /*patience*/, const OnAnswers& then) {
    then({});
  }
  /// Who is missing, while launchers meet.
  virtual std::string awaited() const { return ""; }
  /// Gives the outcome so far, after a notice that the job is idle.
  virtual void share(const std::string& outcome) = 0;
  /// Says that this launcher's ranks have all ended. A later call replaces the outcome.
  virtual void conclude(const std::string& outcome) = 0;
  /// Leaves the job, in any phase, and calls `done` within a bounded time. Launchers that still
  /// wait for this one break with `why`. A store host stays until the others have read what they
  /// need.
  virtual void leave(const Error& why, std::function<void()> done) = 0;
};

std::unique_ptr<Session> open_session(asio::io_context& io, Children& children,
                                      const plan::JobSpec& job, const host::Host& host,
                                      Session::Listener& listener);

}  // namespace accel::rendezvous
