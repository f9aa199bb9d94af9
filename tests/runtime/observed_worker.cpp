// Programs that wait at known lines, for the tests of the observer: observed_worker NAME
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <accel/accel.hpp>

using accel::Accelerator;
using namespace std::chrono_literals;

void say(const std::string& line) { std::puts(line.c_str()); }

bool may_go_on() { return access("go", F_OK) == 0; }

// Tests look for these names in stacks, and for the lines that end in a comment.
void wait_for_go() {
  const auto watch_file = [] {
    while (!may_go_on()) std::this_thread::sleep_for(20ms);
  };
  // The observer takes the stack of a thread that waits for another, but not of one that sleeps.
  std::thread(watch_file).join();  // waits
}

void sleep_until_go() {
  while (!may_go_on()) std::this_thread::sleep_for(100ms);  // sleeps
}

void read_a_line() {
  say("ready");
  std::getchar();  // reads
}

void sum_up(const Accelerator& acc) {
  acc.all_reduce(torch::ones({8, 10}));  // sums
}

void share(const Accelerator& acc) {
  acc.broadcast(torch::ones({3}, torch::kLong));  // shares
}

namespace {

bool is_last(const Accelerator& acc) { return acc.rank() == acc.world_size() - 1; }

void late(const Accelerator& acc) {
  acc.barrier();
  if (is_last(acc)) wait_for_go();
  sum_up(acc);
  say("done");
}

void late_asleep(const Accelerator& acc) {
  if (is_last(acc)) sleep_until_go();
  sum_up(acc);
}

void late_in_backward(const Accelerator& acc) {
  torch::nn::Linear model(2, 1);
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  auto trainer = acc.prepare(model, optimizer);
  const auto loss = [&] {
    auto output = model(torch::ones({1, 2}, acc.device()));
    if (is_last(acc)) output.register_hook([](const torch::Tensor&) { wait_for_go(); });
    return output.sum();
  };
  trainer.step(loss);  // steps
}

void diverges(const Accelerator& acc) {
  acc.barrier();
  acc.is_main() ? sum_up(acc) : share(acc);
}

/// Moves to its next kind of activity each time that it reads a line.
void phases(const Accelerator& acc) {
  read_a_line();
  acc.heartbeat();
  read_a_line();
  Accelerator().barrier();
  read_a_line();
  say("ready");
  while (!may_go_on()) continue;
}

/// Prints, for each way to sleep, whether the call lasted its full time and had its usual result.
void sleeps(const Accelerator&) {
  const auto check = [](const std::string& name, std::chrono::milliseconds time, auto sleep) {
    const auto start = std::chrono::steady_clock::now();
    const bool usual = sleep();
    const bool whole = std::chrono::steady_clock::now() - start >= time;
    say(name + (usual && whole ? " whole" : " cut short"));
  };
  read_a_line();
  check("sleep", 1s, [] { return sleep(1) == 0; });
  check("usleep", 300ms, [] { return usleep(300'000) == 0; });
  check("poll", 300ms, [] { return poll(nullptr, 0, 300) == 0; });
  check("select", 300ms, [] {
    timeval time{.tv_usec = 300'000};
    return select(0, nullptr, nullptr, nullptr, &time) == 0;
  });
  check("epoll_wait", 300ms, [] {
    epoll_event event{};
    return epoll_wait(epoll_create1(0), &event, 1, 300) == 0;
  });
  check("sem_timedwait", 0ms, [] {
    sem_t never;
    sem_init(&never, 0, 0);
    const timespec deadline{.tv_sec = std::time(nullptr) + 2};
    return sem_timedwait(&never, &deadline) != 0 && errno == ETIMEDOUT;
  });
}

/// Alternates between running and sleeping, so that some requests come just as a sleep begins.
void naps(const Accelerator&) {
  say("ready");
  const timespec nap{.tv_nsec = 200'000};
  while (!may_go_on()) {
    if (nanosleep(&nap, nullptr) != 0) say("cut short");
    const auto end = std::chrono::steady_clock::now() + 200us;
    while (std::chrono::steady_clock::now() < end) continue;
  }
}

/// Blocks in a single write of more bytes than a pipe holds.
void writes(const Accelerator&) {
  say("ready");
  const std::string bytes(1 << 20, 'x');
  if (write(STDOUT_FILENO, bytes.data(), bytes.size()) != std::ssize(bytes)) std::_Exit(3);
}

void pauses(const Accelerator&) {
  std::signal(SIGUSR2, [](int) {});
  say("ready");
  pause();
  say("woken");
}

void handles_signals(const Accelerator&) {
  for (int signal = SIGRTMIN + 1; signal <= SIGRTMAX; ++signal) {
    std::signal(signal, [](int) { std::_Exit(3); });
  }
  read_a_line();
}

void blocks_signals(const Accelerator&) {
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  read_a_line();
  sigpending(&signals);
  if (!sigisemptyset(&signals)) std::_Exit(3);
}

/// Forks a child that outlives its parent, until the child's input ends.
void forks(const Accelerator& acc) {
  if (fork() == 0) std::exit(0);
  wait(nullptr);
  read_a_line();
  if (fork() != 0) return;
  acc.barrier();
  read_a_line();
  say("the child is done");
}

void straggles(const Accelerator& acc) {
  while (true) {
    const auto end = std::chrono::steady_clock::now() + 50ms;
    while (acc.rank() == 1 && std::chrono::steady_clock::now() < end) continue;  // dawdles
    sum_up(acc);
  }
}

const std::map<std::string, std::function<void(const Accelerator&)>> kPrograms{
    {"reads", [](auto&) { read_a_line(); }},
    {"late", late},
    {"late_asleep", late_asleep},
    {"late_in_thread", [](auto& acc) { std::thread(late, std::cref(acc)).join(); }},
    {"late_in_backward", late_in_backward},
    {"diverges", diverges},
    {"straggles", straggles},
    {"phases", phases},
    {"sleeps", sleeps},
    {"naps", naps},
    {"writes", writes},
    {"pauses", pauses},
    {"handles_signals", handles_signals},
    {"blocks_signals", blocks_signals},
    {"forks", forks},
};

}  // namespace

int main(int, char** argv) {
  const Accelerator acc({.timeout = 120s});  // joins
  kPrograms.at(argv[1])(acc);
}
