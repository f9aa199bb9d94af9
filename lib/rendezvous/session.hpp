// A launcher's connection to the job's other launchers, of which there may be none.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "analysis/outcome.hpp"
#include "base/children.hpp"
#include "host/host.hpp"
#include "plan/job.hpp"
#include "protocol/channel.hpp"
#include "protocol/control.hpp"
#include "protocol/notice.hpp"
#include "protocol/report.hpp"

namespace accel::rendezvous {

/// How each launcher's ranks fared, by the launcher's index. A lost launcher's entry is empty.
using Outcomes = std::vector<std::optional<analysis::Outcome>>;

/// Lets this launcher agree with the others on when ranks start, and exchange events and results
/// with them. The Session only delivers those; its Listener decides what to do about them.
class Session {
 public:
  /// Where the job stands, as far as this launcher knows.
  struct Standing {
    int attempt = 0;  ///< The number of the attempt that runs, or else of the next one.
    int restarts = 0;
    bool running = false;  ///< True if an attempt runs, or was running when the job was aborted.
    bool spare = false;    ///< True if that attempt runs without this launcher.
    bool leads = true;    ///< True for the one launcher that acts for the job, as by running hooks.
    std::string awaited;  ///< Says who is missing, during the rendezvous.
  };

  /// The session calls these from the event loop, never from within a call to the Session.
  class Listener {
   public:
    /// Gives the job id that all launchers share. It replaces the id with which this one began.
    virtual void identified(const std::string& job_id) = 0;
    /// This launcher takes part in the attempt that starts now.
    virtual void assigned(const plan::Membership& membership) = 0;
    /// Another launcher has announced `notice` in the current attempt, or the machines have
    /// changed.
    virtual void noticed(const protocol::Notice& notice) = 0;
    /// `what` is a line for the user on machines that have arrived, have left or sit out.
    virtual void changed(const std::string& what) = 0;
    /// Returns the Report on an attempt, given how each launcher's ranks ended. It is called on one
    /// launcher, once all have called `conclude`, and each launcher's `concluded` gets the result.
    virtual protocol::Report judge(const Outcomes& outcomes,
                                   const analysis::AttemptContext& context) = 0;
    /// Delivers the Report on the attempt that has ended, even to launchers that ran no ranks in
    /// it.
    virtual void concluded(protocol::Report report) = 0;
    /// Returns the warning that explains a hang. It is called on one launcher, once all that still
    /// have ranks have called `share`, and each launcher's `hang_explained` gets the result.
    virtual protocol::HangWarning explain(const Outcomes& outcomes) = 0;
    virtual void hang_explained(const protocol::HangWarning& warning) = 0;
    /// Another launcher has sent `request` with `ask_others`. Call `reply` with this one's answer.
    virtual void asked(const protocol::Envelope& request, const protocol::OnReply& reply) = 0;
    /// This launcher must start the c10d store's server as a Python script. Call `then` with the
    /// Spawner that is to start that Python process.
    virtual void needs_python(std::function<void(const Spawner&)> then) = 0;
    /// The job cannot go on: machines are missing, disagree, were stopped during the rendezvous, or
    /// are lost. After this, only a notice that this machine is cut off may follow.
    virtual void aborted(const Error& error) = 0;

   protected:
    ~Listener() = default;
  };

  virtual ~Session() = default;

  /// Looks for the other launchers, while this one gets ready for an attempt.
  virtual void join() = 0;
  /// Tells the job that this machine is ready to start ranks or, with a `fault`, why it is not. A
  /// later call replaces the offer. Call it again after each Listener::concluded.
  virtual void offer(const std::string& fault) = 0;
  virtual void announce(const protocol::Notice& notice) = 0;
  /// Gives `request` to the other launchers of the running attempt. `then` may be called at once.
  virtual void ask_others(const protocol::Envelope& request, double timeout,
                          const protocol::OnMachineReplies& then) = 0;
  virtual Standing standing() const = 0;
  /// Publishes the current state of this machine's ranks, for Listener::explain to diagnose a hang.
  /// Call it after a Notice that no machine of the job is making progress.
  virtual void share(const analysis::Outcome& outcome) = 0;
  /// Says that this launcher's ranks have all ended. A later call replaces the outcome.
  virtual void conclude(const analysis::Outcome& outcome) = 0;
  /// Leaves the job, in any phase, and calls `done` within a bounded time. Launchers that still
  /// need this one are aborted with `why`. With `ends_job`, so are those that could do without it.
  /// The launcher that hosts the store stays until the others have read what they need.
  virtual void leave(const Error& why, bool ends_job, std::function<void()> done) = 0;
};

/// Returns this launcher's Session, which uses a store only if the job has other launchers.
/// `job_id` becomes the job's id if this launcher is the first to host that store.
std::unique_ptr<Session> open_session(asio::io_context& io, Children& children,
                                      const plan::JobSpec& job, const host::Host& host,
                                      Session::Listener& listener, const std::string& job_id);

}  // namespace accel::rendezvous
