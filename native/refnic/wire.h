// The wire: packets in shared memory, between the processes of one user on one host.
//
// Each process listens on an abstract socket, whose number is the top half of its queue-pair numbers. A
// requester passes it an anonymous file of two rings. Nothing has a name in the file system, so nothing is
// left behind, and the socket tells each end when the other has died.
#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <vector>

#include "dma.h"
#include "ports.h"

namespace refnic {

// Why a work request failed, in the terms of an mlx5 error completion. A syndrome of 0 is no fault.
struct Fault {
  uint8_t syndrome = 0;
  uint8_t vendor_error = 0;

  explicit operator bool() const { return syndrome != 0; }
};

// A request, or the answer to one: read data, an acknowledgement or a fault. The payload follows it.
struct alignas(64) Packet {
  uint8_t opcode;
  bool solicited;
  Fault fault;
  __be32 immediate;
  uint32_t message_length, offset, payload_length;
  uint32_t remote_key;
  uint64_t remote_iova;
  uint64_t swap_or_add, compare;  // Of an atomic.

  uint8_t* payload() { return reinterpret_cast<uint8_t*>(this + 1); }
  bool ends_message() const { return offset + payload_length == message_length; }
};

constexpr int kPacketsPerStep = 8;  // Then the other queue pairs, and the program, get a turn.

// One writer and one reader. A packet that starts near the end runs on into spare room, and never wraps.
class Ring {
 public:
  Packet* reserve(uint32_t payload_length);  // Null while the ring is full.
  void publish();
  Packet* peek();  // Null while it is empty.
  void consume();

 private:
  static constexpr uint64_t kBytes = 1 << 20;
  Packet* packet_at(uint64_t position) { return reinterpret_cast<Packet*>(bytes_ + position % kBytes); }

  alignas(64) std::atomic<uint64_t> written_;
  alignas(64) std::atomic<uint64_t> read_;
  alignas(64) uint8_t bytes_[kBytes + sizeof(Packet) + kMaxTransfer];
};

// What real packets would carry in their headers, said once.
struct Greeting {
  Endpoint from;
  uint32_t first_psn;
  uint8_t rnr_retries;
};

class Station;

// Who works an end's rings. Unless a poller does, the other end interrupts `sleep` when it has moved one.
enum class Worker : uint8_t { kPoller, kPollerJustLeft, kThread };

// One end of the path from a requester to its responder.
class Lane {
 public:
  enum End { kRequester, kResponder };
  struct Shared {
    Greeting greeting;
    // The responder is not taking these packets. Only then do retries run out: a slow process is no fault.
    std::atomic<bool> dropping;
    struct alignas(64) {
      std::atomic<Worker> worker;
    } ends[2];
    Ring requests, responses;
  };

  Lane(Station& station, End end, Descriptor socket, const Descriptor& memory);
  ~Lane();

  Shared& shared() const { return *memory_.at<Shared>(); }
  bool same_process() const { return same_process_; }
  bool hung_up() const { return hung_up_; }
  void wake_other_end();
  void read_socket();

 private:
  friend class Station;
  Station& station_;
  End end_;
  Descriptor socket_;
  Pages memory_;
  bool same_process_, hung_up_ = false;
};

// This process's place on the fabric.
class Station {
 public:
  Station();

  uint32_t first_qpn() const { return number_ * kMaxQueuePairs; }
  std::unique_ptr<Lane> connect(const Greeting& greeting);  // Null if nobody is there.

  void announce(Worker worker);
  void sleep(const timespec* limit) const;
  void interrupt_sleep() const;
  std::vector<std::unique_ptr<Lane>> handle_sockets();  // Returns the lanes that have arrived.

  void close_in_child();

 private:
  friend class Lane;
  void watch(const Descriptor& socket, void* tag) const;
  void unwatch(const Descriptor& socket) const;
  std::vector<std::unique_ptr<Lane>> admit_callers();

  uint32_t number_;
  Descriptor listener_, poller_, alarm_;
  std::vector<Descriptor> callers_;  // Accepted, and yet to send their rings.
  std::set<Lane*> lanes_;
};

}  // namespace refnic
