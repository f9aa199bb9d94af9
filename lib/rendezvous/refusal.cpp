#include "rendezvous/refusal.hpp"

#include <csignal>

#include <asio/io_context.hpp>

#include "rendezvous/session.hpp"

namespace accel::rendezvous {
namespace {

/// Joins the job only to say that this launcher will not start, and leaves once the coordinator has
/// aborted the job or turned it away. It never gets ranks, so most callbacks are empty.
class Refuser final : Session::Listener {
 public:
  Refuser(const plan::JobSpec& job, const host::Host& host)
      : session_(open_session(io_, children_, job, host, *this, /*job_id=*/"")) {}

  void run() {
    session_->join();
    io_.run();
  }

 private:
  void aborted(const Error& error) override {
    session_->leave(error, /*ends_job=*/false, [this] { io_.stop(); });
  }
  void needs_python(std::function<void(const Spawner&)> then) override { then(spawn); }

  void identified(const std::string&) override {}
  void assigned(const plan::Membership&) override {}
  void noticed(const protocol::Notice&) override {}
  void changed(const std::string&) override {}
  protocol::Report judge(const Outcomes&, const analysis::AttemptContext&) override { return {}; }
  void concluded(protocol::Report) override {}
  protocol::HangWarning explain(const Outcomes&) override { return {}; }
  void hang_explained(const protocol::HangWarning&) override {}
  void asked(const protocol::Envelope&, const protocol::OnReply&) override {}

  asio::io_context io_{1};
  Children children_{io_};
  std::unique_ptr<Session> session_;
};

}  // namespace

void deliver_refusal(const plan::JobSpec& job, const host::Host& host) {
  std::signal(SIGCHLD, SIG_DFL);  // An ignored SIGCHLD would hide the exit of the store's process.
  Refuser(job, host).run();
}

}  // namespace accel::rendezvous
