#include "wire.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdio>
#include <cstring>
#include <random>

namespace refnic {
namespace {

constexpr uint32_t kStations = (1 << 24) / kMaxQueuePairs;
constexpr auto kTimeBetweenPolls = std::chrono::microseconds(3);

uint64_t footprint(uint32_t payload_length) { return sizeof(Packet) + round_up(payload_length, 64); }

Descriptor open_socket() {
  return Descriptor(checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
}

// Calls bind or connect with a station's name.
template <typename Call>
bool at_station(Call call, const Descriptor& socket, uint32_t number) {
  sockaddr_un name{AF_UNIX, {}};
  int length =
      snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "gdrdemo-refnic/%u/%u", geteuid(), number);
  return call(socket.get(), reinterpret_cast<sockaddr*>(&name),
              offsetof(sockaddr_un, sun_path) + 1 + length) == 0;
}

// Abstract sockets have no permissions, so both ends check who the other is.
ucred owner_of(const Descriptor& socket) {
  ucred owner{0, static_cast<uid_t>(-1), 0};
  socklen_t size = sizeof owner;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &owner, &size);
  return owner;
}

// A one-byte message with a descriptor attached.
struct Parcel : msghdr {
  explicit Parcel(int descriptor = -1) : msghdr{} {
    msg_iov = &body;
    msg_iovlen = 1;
    msg_control = attachment;
    msg_controllen = sizeof attachment;
    cmsghdr* header = CMSG_FIRSTHDR(this);
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  }

  Descriptor take() {
    int descriptor = -1;
    if (cmsghdr* header = CMSG_FIRSTHDR(this)) memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    return Descriptor(descriptor);
  }

  char byte = 0;
  iovec body{&byte, 1};
  alignas(cmsghdr) char attachment[CMSG_SPACE(sizeof(int))] = {};
};

}  // namespace

Packet* Ring::reserve(uint32_t payload_length) {
  if (written_ - read_ + footprint(payload_length) > kBytes) return nullptr;
  Packet* packet = new (packet_at(written_)) Packet{};
  packet->payload_length = payload_length;
  return packet;
}

void Ring::publish() { written_ += footprint(packet_at(written_)->payload_length); }
Packet* Ring::peek() { return read_ == written_ ? nullptr : packet_at(read_); }
void Ring::consume() { read_ += footprint(packet_at(read_)->payload_length); }

Lane::Lane(Station& station, End end, Descriptor socket, const Descriptor& memory)
    : station_(station),
      end_(end),
      socket_(std::move(socket)),
      memory_(sizeof(Shared), memory.get()),
      same_process_(owner_of(socket_).pid == getpid()) {
  shared().ends[end_].worker = Worker::kThread;
  station_.watch(socket_, this);
  station_.lanes_.insert(this);
}

Lane::~Lane() {
  station_.unwatch(socket_);
  station_.lanes_.erase(this);
}

void Lane::wake_other_end() {
  std::atomic<Worker>& worker = shared().ends[1 - end_].worker;
  if (same_process_ || worker == Worker::kPoller) return;
  // A program that is only between two polls is back sooner than a thread wakes.
  const auto limit = Clock::now() + kTimeBetweenPolls;
  while (worker == Worker::kPollerJustLeft && Clock::now() < limit) continue;
  // One wake-up is enough until that end announces itself again.
  if (worker.exchange(Worker::kPoller) != Worker::kPoller) send(socket_.get(), "", 1, MSG_NOSIGNAL);
}

void Lane::read_socket() {
  char byte;
  ssize_t received;
  while ((received = recv(socket_.get(), &byte, 1, 0)) > 0) continue;
  if (received == 0 || errno != EAGAIN) hung_up_ = true;
}

Station::Station()
    : listener_(open_socket()),
      poller_(checked(epoll_create1(EPOLL_CLOEXEC))),
      alarm_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) {
  // A random start keeps the numbers of a process that has just died from naming a new one.
  uint32_t start = std::random_device()(), tries = 0;
  do {
    require(tries < kStations, EADDRINUSE);
    number_ = 1 + (start + tries++) % (kStations - 1);
  } while (!at_station(bind, listener_, number_));
  checked(listen(listener_.get(), SOMAXCONN));
  watch(listener_, &listener_);
  watch(alarm_, &alarm_);
}

void Station::watch(const Descriptor& socket, void* tag) const {
  epoll_event interest{EPOLLIN | EPOLLET, {tag}};
  checked(epoll_ctl(poller_.get(), EPOLL_CTL_ADD, socket.get(), &interest));
}

void Station::unwatch(const Descriptor& socket) const {
  epoll_ctl(poller_.get(), EPOLL_CTL_DEL, socket.get(), nullptr);
}

std::unique_ptr<Lane> Station::connect(const Greeting& greeting) try {
  Descriptor socket = open_socket();
  if (!at_station(::connect, socket, greeting.from.peer_qpn / kMaxQueuePairs)) return nullptr;
  if (owner_of(socket).uid != geteuid()) return nullptr;
  Descriptor memory(checked(memfd_create("gdrdemo-refnic", MFD_CLOEXEC)));
  checked(ftruncate(memory.get(), sizeof(Lane::Shared)));
  auto lane = std::make_unique<Lane>(*this, Lane::kRequester, std::move(socket), memory);
  lane->shared().greeting = greeting;
  Parcel parcel(memory.get());
  checked(sendmsg(lane->socket_.get(), &parcel, MSG_NOSIGNAL));
  return lane;
} catch (const Refusal&) {
  return nullptr;
}

std::vector<std::unique_ptr<Lane>> Station::admit_callers() {
  std::vector<Descriptor> callers = std::exchange(callers_, {});
  for (int fd; (fd = accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;)
    if (Descriptor caller(fd); owner_of(caller).uid == geteuid()) callers.push_back(std::move(caller));
  std::vector<std::unique_ptr<Lane>> arrived;
  for (Descriptor& caller : callers) try {
      unwatch(caller);
      Parcel parcel;
      ssize_t received = recvmsg(caller.get(), &parcel, MSG_CMSG_CLOEXEC);
      if (received < 0 && errno == EAGAIN) {
        watch(caller, &listener_);
        callers_.push_back(std::move(caller));
      } else if (received > 0) {
        Descriptor memory = parcel.take();
        require(lseek(memory.get(), 0, SEEK_END) == sizeof(Lane::Shared));
        arrived.push_back(std::make_unique<Lane>(*this, Lane::kResponder, std::move(caller), memory));
      }
    } catch (const Refusal&) {
      continue;  // Hanging up tells the requester.
    }
  return arrived;
}

std::vector<std::unique_ptr<Lane>> Station::handle_sockets() {
  epoll_event events[64];
  int count = epoll_wait(poller_.get(), events, std::size(events), 0);
  bool called = false;
  for (int i = 0; i < count; i++) {
    void* tag = events[i].data.ptr;
    eventfd_t rings;
    if (tag == &listener_)
      called = true;
    else if (tag == &alarm_)
      eventfd_read(alarm_.get(), &rings);
    else
      static_cast<Lane*>(tag)->read_socket();
  }
  return called ? admit_callers() : std::vector<std::unique_ptr<Lane>>{};
}

void Station::announce(Worker worker) {
  for (Lane* lane : lanes_) lane->shared().ends[lane->end_].worker = worker;
}

void Station::sleep(const timespec* limit) const {
  pollfd any{poller_.get(), POLLIN, 0};
  ppoll(&any, 1, limit, nullptr);
}

void Station::interrupt_sleep() const { eventfd_write(alarm_.get(), 1); }

// A forked child must not keep its parent's sockets open, or peers would miss the parent's death.
void Station::close_in_child() {
  for (Lane* lane : lanes_) lane->socket_ = Descriptor();
  callers_.clear();
  for (Descriptor* descriptor : {&listener_, &poller_, &alarm_}) *descriptor = Descriptor();
}

}  // namespace refnic
