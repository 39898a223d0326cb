#include "nic.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <thread>

namespace refnic {
namespace {

constexpr int kStepsPerTurn = 4;
constexpr timespec kDoorbellNap{0, 50'000}, kTick{0, 500'000}, kIdleLook{0, 5'000'000};
constexpr auto kPollerPatience = std::chrono::microseconds(200);
constexpr auto kDoorbellSpin = std::chrono::microseconds(500);

// Signals are the program's: none may be delivered to a thread that it does not know of.
template <typename Body>
void start_thread(Body body) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = errno_of([&] { std::thread(body).detach(); });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  require(error == 0, error);
}

template <typename Map>
void erase_of_context(Map& objects, const Context* context) {
  for (auto next = objects.begin(); next != objects.end();)
    next = next->second->context == context ? objects.erase(next) : std::next(next);
}

}  // namespace

// Never destroyed, because its thread runs on during exit. A forked child starts with a NIC of its own.
Nic& nic() {
  static Nic* instance = [] {
    pthread_atfork([] { nic().mutex_.lock(); }, [] { nic().mutex_.unlock(); },
                   [] {
                     if (instance->station_) instance->station_->close_in_child();
                     instance = new Nic;
                   });
    return new Nic;
  }();
  return *instance;
}

Nic::Lock::Lock() {
  nic().waiting_++;
  nic().mutex_.lock();
  nic().waiting_--;
}

Nic::Lock::~Lock() { nic().mutex_.unlock(); }

Station& Nic::station() {
  if (!station_) {
    auto station = std::make_unique<Station>();
    start_thread([this] { run(); });
    station_ = std::move(station);
  }
  return *station_;
}

uint32_t Nic::unused_qpn() {
  require(queue_pairs.size() < kMaxQueuePairs, ENOMEM);
  uint32_t number;
  do number = station().first_qpn() + qpn_serial_++ % kMaxQueuePairs;
  while (find(number));
  return number;
}

QueuePair* Nic::find(uint32_t qpn) {
  auto found = queue_pairs.find(qpn);
  return found == queue_pairs.end() ? nullptr : found->second.get();
}

void Nic::release_all_of(const Context* context) {
  erase_of_context(queue_pairs, context);
  erase_of_context(completion_queues, context);
  erase_of_context(regions, context);
  erase_of_context(uars, context);
  erase_of_context(domains, context);
}

void Nic::answer_doorbells() {
  for (auto& [page, uar] : uars) uar->answer_doorbells();
}

bool Nic::awaits_receives() const {
  return std::any_of(queue_pairs.begin(), queue_pairs.end(),
                     [](const auto& entry) { return entry.second->state == IBV_QPS_ERR; }) ||
         std::any_of(responders_.begin(), responders_.end(),
                     [](const Responder& responder) { return responder.awaits_receive(); });
}

bool Nic::step() {
  answer_doorbells();
  bool moved = false;
  for (auto& [number, qp] : queue_pairs) moved |= qp->step();
  for (auto responder = responders_.begin(); responder != responders_.end();) {
    bool served = responder->step();
    moved |= served;
    responder = !served && responder->abandoned() ? responders_.erase(responder) : std::next(responder);
  }
  return moved;
}

bool Nic::needs_ticks() const {
  return attended_ || faults.need_ticks() ||
         std::any_of(queue_pairs.begin(), queue_pairs.end(),
                     [](const auto& entry) { return entry.second->requester.retrying(); }) ||
         std::any_of(responders_.begin(), responders_.end(),
                     [](const Responder& responder) { return responder.counting_retries(); });
}

bool Nic::rung_by_hand() const {
  return std::any_of(queue_pairs.begin(), queue_pairs.end(),
                     [](const auto& entry) { return entry.second->rung_by_hand; });
}

// A caller gives a bounded share of its time. Our thread does the rest, and runs the timers.
void Nic::work() {
  if (!station_) return;
  int steps = 0;
  while (steps < kStepsPerTurn && step()) steps++;
  bool unfinished = steps == kStepsPerTurn && !attended_;
  if (unfinished || (asleep_ && needs_ticks())) {
    asleep_ = false;
    station_->interrupt_sleep();
  }
}

void Nic::lend_thread() {
  if (waiting_ > 0 || !mutex_.try_lock()) return std::this_thread::yield();
  std::lock_guard<std::mutex> lock(mutex_, std::adopt_lock);
  if (!station_) return;
  polls_++;
  if (!std::exchange(attended_, true)) station_->announce(Worker::kPoller);
  work();
}

// What arrived while peers were not waking us has to be looked at now.
void Nic::take_leave() {
  if (!std::exchange(attended_, false)) return;
  station_->announce(Worker::kPollerJustLeft);
  work();
}

Nic::Pause Nic::take_turn() {
  Lock lock;
  for (std::unique_ptr<Lane>& lane : station_->handle_sockets()) responders_.emplace_back(std::move(lane));
  Clock::time_point now = Clock::now();
  bool polled = std::exchange(polls_seen_, polls_) != polls_;
  if (polled) last_attended_ = now;
  if (now - last_attended_ > kPollerPatience) attended_ = false;
  station_->announce(attended_ ? Worker::kPoller : Worker::kThread);
  faults.tick(now);
  bool moved = step();
  if (moved) last_moved_ = Clock::now();
  asleep_ = false;
  if (moved && !attended_) return Pause::kNone;
  // A write to memory wakes nobody, so doorbells are polled: seldom, until a GPU or a program rings one.
  if (rung_by_hand()) return now - last_moved_ < kDoorbellSpin ? Pause::kYield : Pause::kNap;
  asleep_ = !polled && !needs_ticks();
  if (!asleep_) return Pause::kTick;
  return queue_pairs.empty() ? Pause::kUntilWoken : Pause::kIdle;
}

void Nic::run() {
  pthread_setname_np(pthread_self(), "refnic");
  for (;;) {
    switch (take_turn()) {
      case Pause::kNone: break;
      case Pause::kYield: std::this_thread::yield(); break;
      case Pause::kNap: station_->sleep(&kDoorbellNap); break;
      case Pause::kTick: station_->sleep(&kTick); break;
      case Pause::kIdle: station_->sleep(&kIdleLook); break;
      case Pause::kUntilWoken: station_->sleep(nullptr); break;
    }
    if (waiting_ > 0) std::this_thread::yield();
  }
}

}  // namespace refnic
