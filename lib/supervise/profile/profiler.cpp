#include "supervise/profile/profiler.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <random>

namespace accel::supervise {
namespace {

using protocol::epoch_nanoseconds;
using protocol::MachineProfile;
using protocol::ProfilePiece;
using protocol::ProfileRanks;
using protocol::RecordOperators;
using RecordingState = protocol::RecordingStatus::State;

}  // namespace

/// One profile. Observers may reply after it has ended, so their callbacks hold it weakly.
class Profiler::Session : public std::enable_shared_from_this<Session> {
 public:
  Session(asio::io_context& io, Attempt& attempt, const ProfileRanks& request)
      : id_(request.profile),
        most_events_(request.most_events),
        interval_(std::clamp(request.interval, kShortestInterval, kLongestInterval)),
        ends_at_(now() + std::clamp(request.seconds, 0.0, kLongestProfile)),
        timer_(io) {
    for (Worker& worker : attempt.workers) {
      if (request.ranks.empty() || std::ranges::count(request.ranks, worker.process.rank) > 0)
        ranks_.push_back({&worker});
    }
    interval_ = std::max(interval_, static_cast<double>(ranks_.size()) / kMostSamplesASecond);
  }

  std::uint32_t id() const { return id_; }
  /// True if no command is going to read further pieces. The ranks may still have to stop.
  bool is_abandoned() const { return is_cancelled_ || now() - read_at_ > kLease; }
  bool is_over() const { return !timer_.running() && is_abandoned(); }

  bool may_pause_ranks() const {
    const auto may_pause = [this](const Rank& rank) {
      return rank.state == RecordingState::recording || is_exporting(rank);
    };
    return std::ranges::any_of(ranks_, may_pause);
  }

  /// Sends the requests that are due, and schedules the next call unless all ranks have finished.
  void tick() {
    const bool has_nothing_to_sample = now() - began_ > kTimeToConnect && !has_samples_ &&
                                       std::ranges::none_of(ranks_, &Rank::is_sampling);
    if (has_nothing_to_sample) finish();
    if (is_abandoned()) cancel();
    const bool samples = now() < ends_at_;
    if (samples && now() >= sample_at_) {
      if (has_room()) sample_all();
      // The interval varies, so that the samples cannot fall in step with the training loop.
      sample_at_ = now() + interval_ * std::uniform_real_distribution(0.5, 1.5)(random_);
    }
    for (Rank& rank : ranks_) attend_to_recording(rank);
    const auto is_done = [](const Rank& rank) { return rank.state == RecordingState::done; };
    if (!samples && std::ranges::all_of(ranks_, is_done)) return;
    const double wait =
        samples ? std::min(sample_at_ - now(), kBetweenRequests) : kShortestInterval;
    timer_.start(wait, [this] { tick(); });
  }

  void finish() { ends_at_ = std::min(ends_at_, now()); }

  void cancel() {
    finish();
    is_cancelled_ = true;
    queue_.clear();
    queued_bytes_ = 0;
  }

  /// Moves as many pieces into `reply` as fit into one message between machines.
  void read(MachineProfile& reply) {
    read_at_ = now();
    for (std::size_t bytes = 0; !queue_.empty() && bytes < kBytesInReply; queue_.pop_front()) {
      bytes += queue_.front().bytes;
      queued_bytes_ -= queue_.front().bytes;
      reply.pieces.push_back(std::move(queue_.front().piece));
    }
    for (const Rank& rank : ranks_) {
      if (rank.is_sampling()) reply.silent.push_back(rank.worker->process.rank);
    }
    reply.has_more = !queue_.empty();
    const bool is_done = !timer_.running() && queue_.empty();
    reply.state = is_done ? MachineProfile::State::done : MachineProfile::State::running;
    if (is_done) cancel();
  }

 private:
  static constexpr double kShortestInterval = 0.01, kLongestInterval = 10, kLongestProfile = 300;
  /// This limit applies once to a machine's ranks, and once to their helpers.
  static constexpr double kMostSamplesASecond = 1000;
  /// The seconds between two RecordOperators to a rank that has no events to send.
  static constexpr double kBetweenRequests = 0.1;
  /// A rank that has only just started needs a moment to load its observer.
  static constexpr double kTimeToConnect = 1;
  /// The command counts as killed once it has not read for this many seconds.
  static constexpr double kLease = 10;
  static constexpr std::size_t kBytesInReply = 512 << 10, kMostQueuedBytes = 2 << 20;

  struct Sampled {
    bool is_pending = false;
    double asked_at = 0;
  };

  struct Rank {
    Worker* worker;
    Sampled sampled;
    RecordingState state = RecordingState::waiting;
    bool is_asked = false;  ///< True while the rank owes a reply to RecordOperators.
    double asked_at = 0;
    double advanced_at = now();  ///< When the rank last changed its state or sent events.

    bool is_sampling() const { return sampled.is_pending; }
  };

  struct Queued {
    ProfilePiece piece;
    std::size_t bytes;
  };

  /// True while the rank gathers or converts its events, which may keep it from answering.
  bool is_exporting(const Rank& rank) const {
    return rank.state == RecordingState::stopping ||
           (rank.state == RecordingState::sending && now() >= ends_at_);
  }

  bool has_room() const { return queued_bytes_ < kMostQueuedBytes; }

  void enqueue(ProfilePiece piece, const protocol::Json& body) {
    constexpr std::size_t kOtherFields = 150;
    if (is_cancelled_) return;
    piece.answered_at = epoch_nanoseconds();
    const std::size_t bytes = body.dump().size() + kOtherFields;
    queued_bytes_ += bytes;
    queue_.push_back({std::move(piece), bytes});
  }

  void sample_all() {
    const protocol::Envelope request = wrap(protocol::SampleStacks{id_});
    const double between_helpers = static_cast<double>(helper_count_) / kMostSamplesASecond;
    helper_count_ = 0;
    for (Rank& rank : ranks_) {
      Observation& observation = rank.worker->observation;
      const int number = rank.worker->process.rank;
      if (!rank.sampled.is_pending)
        observation.ask(request, kLongestProfile, await_sample(rank.sampled, {number}));
      for (const auto& helper : observation.helpers()) {
        ++helper_count_;
        Sampled& sampled = helpers_[helper->pid];
        if (sampled.is_pending || now() - sampled.asked_at < between_helpers) continue;
        helper->channel.request(request, std::nullopt,
                                await_sample(sampled, {number, helper->pid}));
      }
    }
  }

  /// Notes that a process is asked for a sample, and returns the callback for its reply.
  protocol::OnReply await_sample(Sampled& sampled, ProfilePiece piece) {
    sampled = {.is_pending = true, .asked_at = now()};
    piece.asked_at = epoch_nanoseconds();
    return [weak = weak_from_this(), &sampled, piece](const protocol::Json& body) mutable {
      const auto self = weak.lock();
      if (!self) return;
      sampled.is_pending = false;
      piece.sample = protocol::from_body<protocol::StackSample>(body);
      if (!piece.sample) return;
      self->has_samples_ = true;
      self->enqueue(std::move(piece), body);
    };
  }

  /// Sends the rank its next RecordOperators if one is due, or gives up on a rank that is stuck.
  void attend_to_recording(Rank& rank) {
    constexpr double kTimeToRespond = 5, kTimeToExport = 60;
    const bool records = now() < ends_at_;
    // A rank that waits for room in the queue is not stuck.
    if (records || !has_room()) rank.advanced_at = now();
    if (rank.state == RecordingState::done) return;
    if (now() - rank.advanced_at > (is_exporting(rank) ? kTimeToExport : kTimeToRespond)) {
      rank.state = RecordingState::done;
      return ask(rank, RecordOperators::Action::discard);
    }
    const bool has_events = !records && rank.state == RecordingState::sending;
    if (rank.is_asked || !has_room() || (!has_events && now() - rank.asked_at < kBetweenRequests))
      return;
    ask(rank, records         ? RecordOperators::Action::record
              : is_cancelled_ ? RecordOperators::Action::discard
                              : RecordOperators::Action::read);
  }

  void ask(Rank& rank, RecordOperators::Action action) {
    rank.is_asked = true;
    rank.asked_at = now();
    const auto take = [weak = weak_from_this(), &rank, action](const protocol::Json& body) {
      const auto self = weak.lock();
      if (!self || rank.state == RecordingState::done) return;
      rank.is_asked = false;
      auto batch = protocol::from_body<protocol::OperatorBatch>(body);
      // A rank that cannot answer may be starting, so it is asked again until the profile ends.
      const bool may_start = action == RecordOperators::Action::record;
      const RecordingState state = batch       ? batch->status.state
                                   : may_start ? RecordingState::waiting
                                               : RecordingState::done;
      const bool has_changed = std::exchange(rank.state, state) != state;
      if (!batch) return;
      if (has_changed || !batch->events.empty()) rank.advanced_at = now();
      self->enqueue({.rank = rank.worker->process.rank, .operators = std::move(batch)}, body);
    };
    rank.worker->observation.ask(wrap(RecordOperators{id_, action, most_events_}), kLongestProfile,
                                 take);
  }

  std::uint32_t id_;
  int most_events_;
  double interval_;
  double began_ = now();
  double ends_at_;        ///< When the sampling and the recording end.
  double sample_at_ = 0;  ///< When the next samples are due.
  double read_at_ = now();
  bool is_cancelled_ = false;
  bool has_samples_ = false;
  std::vector<Rank> ranks_;
  std::map<pid_t, Sampled> helpers_;
  std::size_t helper_count_ = 0;  ///< How many helpers were connected at the latest sample.
  std::deque<Queued> queue_;
  std::size_t queued_bytes_ = 0;
  std::minstd_rand random_{id_};
  Timer timer_;
};

MachineProfile Profiler::answer(const ProfileRanks& request) {
  MachineProfile reply{.time = epoch_nanoseconds()};
  for (const Worker& worker : attempt_.workers) reply.ranks.push_back(worker.process.rank);
  if (session_ && session_->is_over()) session_.reset();
  if (!session_ && request.action == ProfileRanks::Action::start) {
    session_ = std::make_shared<Session>(io_, attempt_, request);
    session_->tick();
  }
  if (!session_) return reply;
  if (session_->id() != request.profile || session_->is_abandoned()) {
    reply.state = MachineProfile::State::busy;
    return reply;
  }
  if (request.action == ProfileRanks::Action::finish) session_->finish();
  if (request.action == ProfileRanks::Action::cancel) session_->cancel();
  session_->read(reply);
  return reply;
}

bool Profiler::may_pause_ranks() const { return session_ && session_->may_pause_ranks(); }

}  // namespace accel::supervise
