// One end's part in one message of a Channel, from its announcement to its last byte.
#pragma once

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>

#include "transfer_desc.h"

namespace gdr {

// Reaches Python as UsageError, PeerLost or GdrError.
struct ChannelError : std::runtime_error {
  enum Kind { usage, peer_lost, failed };
  ChannelError(Kind kind, const std::string& text, std::exception_ptr cause = nullptr)
      : std::runtime_error(text), kind(kind), cause(cause) {}
  Kind kind;
  std::exception_ptr cause;  // One of errors.h. Its text follows this one's.
};

inline std::string format_seconds(double seconds) {
  char text[32];
  std::snprintf(text, sizeof text, "%g s", seconds);
  return text;
}

// What an end tells its peer about a send or a receive.
struct Announcement {
  uint64_t bytes = 0;
  uint64_t iova = 0;  // With `rkey`, where the peer's NIC may write, unless `staged`.
  uint32_t rkey = 0;
  int32_t tag = 0;
  uint16_t label = 0;  // Stands for the route, and the reason for it.
  bool sends = false;
  bool staged = false;  // It passes through this end's ring.
  bool on_gpu = false;
  bool ready = false;     // No CUDA work comes before it any more.
  bool blocking = false;  // Its rank announces nothing else until it is over.
  bool first_of_two = false;

  // The NIC, or a CUDA-aware MPI, reaches the GPU's memory itself.
  bool direct() const { return on_gpu && !staged; }
};

// An announcement as the peer keeps it. Both ends count announcements, and so agree on `number`.
struct RemoteMessage : Announcement {
  uint64_t number = 0;
  bool has_spare = false;
};

// CUDA work that must finish before a message may touch its array.
class Prerequisite {
 public:
  virtual ~Prerequisite() = default;
  virtual bool met() = 0;
};

class Peer;
struct ArrayRoute;

struct Message : Announcement, std::enable_shared_from_this<Message> {
  Peer* peer = nullptr;
  MemDesc user;
  std::shared_ptr<Prerequisite> prerequisite;
  std::shared_ptr<ArrayRoute> route;  // Keeps the array's registration.
  std::shared_ptr<void> owner;        // Keeps the array. Dropping it takes the GIL.

  uint64_t number = 0;
  std::shared_ptr<RemoteMessage> match;
  uintptr_t spare = 0;     // Of a receive that was not ready: see NoteQueue::take_spare.
  bool set_aside = false;  // Its bytes came early, and lie there.
  // It is over when so many notes have left, so many have been read, and so many copies have reached the GPU.
  uint64_t notes_out = 0, notes_in = 0, copies_in = 0;
  bool finished = false;
  std::string mismatch;  // If not empty, nothing moved, and this says why.

  bool check_ready() {
    if (!ready && prerequisite->met()) ready = true;
    return ready;
  }
};

using MessagePtr = std::shared_ptr<Message>;

}  // namespace gdr
