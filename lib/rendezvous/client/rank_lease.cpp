#include "rendezvous/client/rank_lease.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace accel::rendezvous {

void RankLease::ranks_ended() {
  ranks_run_ = false;
  timer_.cancel();
}

void RankLease::renew() {
  if (now() < expiry_) timer_.cancel();
}

void RankLease::kill_in(double seconds) {
  if (!ranks_run_) return;
  timer_.start(std::max(seconds, 0.0), [this] {
    log::warn(
        "killing the ranks without waiting for --shutdown_timeout: this machine has lost contact "
        "with the job, which may go on without it (--heartbeat_timeout)");
    listener_.noticed({protocol::Notice::Kind::cut_off});
  });
}

}  // namespace accel::rendezvous
