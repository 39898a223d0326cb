// What a link must do for a Pipeline. Every count is a number of chunks since the pipeline began.
#pragma once

#include "transfer_desc.h"

namespace gdr {

// What brings a chunk to the receiver once `send` has taken it.
enum class Carrier {
  memory,  // Nothing: it is there.
  nic,     // The NIC, on its own.
  mpi,     // The MPI library, which may need this end to call `sent` until it is.
};

class Wire {
 public:
  virtual ~Wire() = default;

  virtual Carrier carrier() const { return Carrier::memory; }
  // How many chunks may be expected at once.
  virtual uint64_t depth() const = 0;

  // Sends as many of the chunks [from, upto) as the receiver has room for, and returns the new `from`.
  virtual uint64_t send(const TransferDesc& desc, uint64_t from, uint64_t upto) = 0;
  // The chunks whose memory may be used again.
  virtual uint64_t sent() = 0;
  // Whether a chunk may be copied into the desc's stage now.
  virtual bool may_stage(const TransferDesc& desc, uint64_t number) {
    return number - desc.first < desc.slots(desc.stage) || number - sent() < desc.slots(desc.stage);
  }

  // Makes room for the chunks [from, upto), tells the sender, and returns the new `from`.
  virtual uint64_t expect(const TransferDesc& desc, uint64_t from, uint64_t upto) = 0;
  // The chunks that are in place and visible to the GPU.
  virtual uint64_t arrived(const TransferDesc& desc) = 0;
  virtual void consumed(uint64_t) {}
  // For ends that tell each other by other means when a whole message may be written. If both call this, one
  // chunk may leave before `expect`, which saves a round trip.
  virtual void allow_one_ahead() {}
  // Whether the receiver starts each transfer, as in an RDMA read.
  virtual bool pulls() const { return false; }
};

}  // namespace gdr
