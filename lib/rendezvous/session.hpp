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
#include "rendezvous/verdict.hpp"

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

  /// Where the job stands, as far as this launcher knows.
  struct Standing {
    int attempt = 0;  ///< The one that runs, or else the next.
    int restarts = 0;
    bool running = false;  ///< Whether an attempt runs, or did when the job broke.
    bool spare = false;    ///< Whether it does so without this launcher.
    bool leads = true;     ///< Whether this is the one launcher that acts for the job.
    std::string awaited;   ///< Who is missing, while launchers meet.
  };

  /// Called from the event loop, never from within a call to the Session.
  class Listener {
   public:
    /// This launcher has a place in the attempt that starts.
    virtual void met(const plan::Membership& membership) = 0;
    /// Another launcher announced `notice` in the current attempt, or the machines have changed.
    virtual void noticed(const Notice& notice) = 0;
    /// A line on who has come, gone or sits out.
    virtual void changed(const std::string& what) = 0;
    /// Asked of one launcher once all have concluded. The outcomes of lost ones are empty.
    virtual Verdict judge(const std::vector<std::string>& outcomes,
                          const AttemptContext& circumstances) = 0;
    /// Told to all, spares too.
    virtual void concluded(const Verdict& verdict) = 0;
    /// The same two, once every launcher that has not concluded has called `share`.
    virtual std::string explain(const std::vector<std::string>& outcomes) = 0;
    virtual void surveyed(const std::string& explanation) = 0;
    /// Another launcher has a question.
    virtual void asked(const std::string& question,
                       std::function<void(const std::string&)> answer) = 0;
    /// The store's host is to run in the job's Python. `then` gets the best way to start that.
    virtual void needs_python(std::function<void(const Spawner&)> then) = 0;
    /// The job cannot go on: machines are missing, disagree, were stopped while meeting, or are
    /// lost. After this, only a notice that this machine is cut off may follow.
    virtual void broke(const Error& error) = 0;

   protected:
    ~Listener() = default;
  };

  virtual ~Session() = default;

  /// Finds the others, while this launcher gets ready for an attempt.
  virtual void attend() = 0;
  /// Offers to take part in the next attempt or, with a `fault`, says why not. A later call
  /// replaces the offer, and a verdict ends it.
  virtual void offer(const std::string& fault) = 0;
  virtual void announce(const Notice& notice) = 0;
  /// Asks the other launchers, if an attempt runs. `then` may be called at once.
  virtual void ask(const std::string& question, double patience, const OnAnswers& then) = 0;
  virtual Standing standing() const = 0;
  /// Gives the outcome so far, after a notice that the job is idle.
  virtual void share(const std::string& outcome) = 0;
  /// Says that this launcher's ranks have all ended. A later call replaces the outcome.
  virtual void conclude(const std::string& outcome) = 0;
  /// Leaves the job, in any phase, and calls `done` within a bounded time. Launchers that still
  /// need this one break with `why`. A store host stays until the others have read what they
  /// need.
  virtual void leave(const Error& why, std::function<void()> done) = 0;
};

std::unique_ptr<Session> open_session(asio::io_context& io, Children& children,
                                      const plan::JobSpec& job, const host::Host& host,
                                      Session::Listener& listener);

}  // namespace accel::rendezvous
