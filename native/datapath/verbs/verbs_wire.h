// An RC queue pair. It takes a raw pointer, so both bindings share it; posting and polling are inline
// calls through the queue's own context and need no library symbol.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>

#include "wire.h"

namespace gdr {

// Registered host memory without relaxed ordering. The peer writes the two counters.
struct VerbsControl {
  static constexpr size_t send_depth = 512, receive_depth = 256;
  alignas(64) std::atomic<uint64_t> granted;
  alignas(64) std::atomic<uint64_t> written;
  alignas(64) uint64_t flush_target;
  // A counter's value must stay put until the NIC has read it, so each work request has its own.
  alignas(64) uint64_t outgoing[send_depth];
};

// What makes the NIC's writes visible to the GPU, where the card does not see to that itself.
// rdma/ordering.py decides which.
struct Flush {
  bool through_cuda = false;
  uintptr_t loopback_queue_pair = 0;  // Connected to itself, to read the last byte back.
};

class VerbsWire final : public Wire {
 public:
  VerbsWire(uintptr_t queue_pair, int opcode, size_t inline_bytes, MemDesc control, MemDesc peer_control);
  void set_flush(const Flush& flush) { flush_ = flush; }

  Carrier carrier() const override { return Carrier::nic; }
  uint64_t depth() const override { return VerbsControl::receive_depth - chunks_ahead_; }
  uint64_t send(const TransferDesc& desc, uint64_t from, uint64_t upto) override;
  uint64_t sent() override;
  uint64_t expect(const TransferDesc& desc, uint64_t from, uint64_t upto) override;
  uint64_t arrived(const TransferDesc& desc) override;
  void allow_one_ahead() override;
  bool pulls() const override { return op_ == IBV_WR_RDMA_READ; }

 private:
  static constexpr size_t list_length = 32;

  ibv_send_wr& append(ibv_wr_opcode opcode, uint64_t address, size_t bytes, uint32_t key);
  void append_chunk(const TransferDesc& desc, uint64_t number);
  void append_counter(size_t offset, uint64_t value);
  void post(bool signal);
  bool has_room(size_t requests);
  void reap();
  void post_receives(const TransferDesc& desc, uint64_t from, uint64_t upto);
  void poll_receives();
  uint64_t flushed(const TransferDesc& desc, uint64_t landed);
  void start_flush_read(const TransferDesc& desc, uint64_t landed);

  ibv_qp* qp_;
  ibv_wr_opcode op_;
  size_t inline_bytes_;
  MemDesc control_desc_, peer_control_;
  VerbsControl& control_;
  Flush flush_;

  std::array<ibv_send_wr, list_length> list_{};
  std::array<ibv_sge, list_length> segments_{};
  size_t listed_ = 0;
  // For each signalled request, how many chunks are finished once it is.
  std::array<uint64_t, VerbsControl::send_depth> chunks_at_{};
  uint64_t requests_ = 0, requests_signalled_ = 0, requests_done_ = 0;
  uint64_t chunks_ = 0, chunks_signalled_ = 0, chunks_done_ = 0;
  uint64_t granted_ = 0, expected_ = 0, landed_ = 0, visible_ = 0, flushing_ = 0;
  uint64_t chunks_ahead_ = 0;
  unsigned idle_polls_ = 0;
};

}  // namespace gdr
