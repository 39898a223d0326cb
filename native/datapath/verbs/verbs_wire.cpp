#include "verbs_wire.h"

#include <cstring>

#include "cuda_api.h"
#include "dma_barriers.h"

namespace gdr {
namespace {

constexpr int poll_batch = 16;

void check_posted(const char* call, int code) {
  if (code) throw Refused(call, code, std::strerror(code));
}

int poll(ibv_cq* queue, ibv_wc* completions) {
  const int count = ibv_poll_cq(queue, poll_batch, completions);
  if (count < 0) throw Refused("ibv_poll_cq", count, "the completion queue failed");
  return count;
}

void check_completed(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) throw CompletionError(completion.status, completion.vendor_err);
}

ibv_wr_opcode known_opcode(int opcode) {
  for (const ibv_wr_opcode known : {IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ})
    if (opcode == known) return known;
  throw std::invalid_argument("the verbs link has no op with opcode " + std::to_string(opcode));
}

}  // namespace

VerbsWire::VerbsWire(uintptr_t queue_pair, int opcode, size_t inline_bytes, MemDesc control, MemDesc peer_control)
    : qp_(reinterpret_cast<ibv_qp*>(queue_pair)),
      op_(known_opcode(opcode)),
      inline_bytes_(inline_bytes),
      control_desc_(control),
      peer_control_(peer_control),
      control_(*reinterpret_cast<VerbsControl*>(control.address)) {}

ibv_send_wr& VerbsWire::append(ibv_wr_opcode opcode, uint64_t address, size_t bytes, uint32_t key) {
  segments_[listed_] = {address, uint32_t(bytes), key};
  ibv_send_wr& request = list_[listed_];
  request.wr_id = ++requests_;
  request.sg_list = &segments_[listed_];
  request.num_sge = 1;
  request.opcode = opcode;
  request.send_flags = 0;
  request.next = nullptr;
  if (listed_++) list_[listed_ - 2].next = &request;
  return request;
}

void VerbsWire::append_chunk(const TransferDesc& desc, uint64_t number) {
  const Chunk chunk = desc.chunk(number);
  const MemDesc& local = desc.on_wire();
  auto& request =
      append(op_, local.iova + desc.offset_in(local, chunk), chunk.bytes, local.lkey);
  request.wr.rdma.remote_addr = desc.remote.iova + desc.offset_in(desc.remote, chunk);
  request.wr.rdma.rkey = desc.remote.rkey;
  // The CPU copies inline data, which faults on GPU memory.
  if (op_ != IBV_WR_RDMA_READ && !local.on_gpu && chunk.bytes <= inline_bytes_) request.send_flags = IBV_SEND_INLINE;
  chunks_ = number + 1;
}

void VerbsWire::append_counter(size_t offset, uint64_t value) {
  uint64_t& source = control_.outgoing[requests_ % VerbsControl::send_depth];
  source = value;
  auto& request =
      append(IBV_WR_RDMA_WRITE, reinterpret_cast<uintptr_t>(&source), sizeof source, control_desc_.lkey);
  request.wr.rdma.remote_addr = peer_control_.iova + offset;
  request.wr.rdma.rkey = peer_control_.rkey;
  if (sizeof source <= inline_bytes_) request.send_flags = IBV_SEND_INLINE;
}

void VerbsWire::post(bool signal) {
  // Unsignalled requests hold their queue slots until a later one completes.
  if (signal || requests_ - requests_signalled_ >= VerbsControl::send_depth / 4) {
    list_[listed_ - 1].send_flags |= IBV_SEND_SIGNALED;
    chunks_at_[requests_ % chunks_at_.size()] = chunks_signalled_ = chunks_;
    requests_signalled_ = requests_;
  }
  listed_ = 0;
  ibv_send_wr* rejected;
  if (const int code = ibv_post_send(qp_, list_.data(), &rejected)) {
    reap();  // A queue in the error state refuses work; its completion says why.
    check_posted("ibv_post_send", code);
  }
}

void VerbsWire::reap() {
  ibv_wc completions[poll_batch];
  const int count = poll(qp_->send_cq, completions);
  for (int index = 0; index < count; ++index) {
    check_completed(completions[index]);
    requests_done_ = completions[index].wr_id;
    chunks_done_ = chunks_at_[requests_done_ % chunks_at_.size()];
  }
}

bool VerbsWire::has_room(size_t requests) {
  const auto fits = [&] { return requests_ + requests - requests_done_ <= VerbsControl::send_depth; };
  if (!fits()) reap();
  return fits();
}

uint64_t VerbsWire::send(const TransferDesc& desc, uint64_t from, uint64_t upto) {
  if (granted_ < upto) granted_ = std::max(granted_, control_.granted.load(std::memory_order_acquire));
  const uint64_t allowed = granted_ + (desc.remote.ring_bytes ? 0 : chunks_ahead_);  // A ring's slot may be in use.
  upto = std::min({upto, allowed, from + list_length - 1, chunks_signalled_ + desc.report_every});
  if (upto <= from || !has_room(upto - from + 1)) {
    reap();
    return from;
  }
  for (uint64_t number = from; number < upto; ++number) append_chunk(desc, number);
  if (op_ == IBV_WR_RDMA_WRITE) append_counter(offsetof(VerbsControl, written), upto);
  post(upto == desc.end || upto - chunks_signalled_ >= desc.report_every);
  return upto;
}

uint64_t VerbsWire::sent() {
  if (chunks_done_ < chunks_signalled_) reap();
  return chunks_done_;
}

void VerbsWire::post_receives(const TransferDesc& desc, uint64_t from, uint64_t upto) {
  std::array<ibv_recv_wr, list_length> receives;
  std::array<ibv_sge, list_length> targets;
  const MemDesc& local = desc.on_wire();
  const size_t count = upto - from;
  for (size_t index = 0; index < count; ++index) {
    const Chunk chunk = desc.chunk(from + index);
    targets[index] = {local.iova + desc.offset_in(local, chunk), uint32_t(chunk.bytes), local.lkey};
    receives[index] = {0, index + 1 < count ? &receives[index + 1] : nullptr, &targets[index],
                       op_ == IBV_WR_SEND};
  }
  ibv_recv_wr* rejected;
  check_posted("ibv_post_recv", ibv_post_recv(qp_, receives.data(), &rejected));
}

// A write with immediate takes any receive WQE, so one can be posted before its message is known.
void VerbsWire::allow_one_ahead() {
  if (op_ != IBV_WR_RDMA_WRITE_WITH_IMM) return;
  post_receives({}, 0, 1);
  chunks_ahead_ = 1;
}

uint64_t VerbsWire::expect(const TransferDesc& desc, uint64_t from, uint64_t upto) {
  if (op_ == IBV_WR_RDMA_READ) {
    upto = std::min(upto, from + (desc.chunk_bytes < (64 << 10) ? list_length / 2 : 1));
    if (!has_room(upto - from)) return from;
    for (uint64_t number = from; number < upto; ++number) append_chunk(desc, number);
    post(true);
    return expected_ = upto;
  }
  if (!has_room(1)) return from;
  if (op_ != IBV_WR_RDMA_WRITE)
    for (; from < upto; from += list_length) post_receives(desc, from, std::min(upto, from + list_length));
  append_counter(offsetof(VerbsControl, granted), upto);
  post(false);
  return expected_ = upto;
}

void VerbsWire::poll_receives() {
  ibv_wc completions[poll_batch];
  const int count = poll(qp_->recv_cq, completions);
  for (int index = 0; index < count; ++index) {
    if (completions[index].status == IBV_WC_WR_FLUSH_ERR) reap();  // The cause may be on the send side.
    check_completed(completions[index]);
  }
  landed_ += unsigned(count);
}

uint64_t VerbsWire::arrived(const TransferDesc& desc) {
  const uint64_t before = landed_;
  if (op_ == IBV_WR_RDMA_READ) {
    reap();
    landed_ = chunks_done_;
  } else {
    if (op_ != IBV_WR_RDMA_WRITE) {
      poll_receives();
    } else if (const uint64_t written = control_.written.load(std::memory_order_acquire); written > landed_) {
      from_device_barrier();  // ibv_poll_cq has its own.
      landed_ = written;
    }
    // Failed sends show only on their own queue, signalled or not.
    if (landed_ == before && ++idle_polls_ % 32 == 0) reap();
  }
  const uint64_t landed = std::min(landed_, expected_);  // The rest came ahead, and may be the next transfer's.
  return visible_ = desc.on_wire().on_gpu ? flushed(desc, landed) : landed;
}

uint64_t VerbsWire::flushed(const TransferDesc& desc, uint64_t landed) {
  if (landed == visible_) return landed;
  if (flush_.through_cuda)
    CudaApi::get().flush_rdma_writes(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                     CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
  if (!flush_.loopback_queue_pair) return landed;
  if (flushing_ <= visible_) start_flush_read(desc, landed);
  ibv_wc completions[poll_batch];
  if (!poll(reinterpret_cast<ibv_qp*>(flush_.loopback_queue_pair)->send_cq, completions)) return visible_;
  check_completed(completions[0]);
  return flushing_;
}

// A PCIe read cannot pass the writes before it.
void VerbsWire::start_flush_read(const TransferDesc& desc, uint64_t landed) {
  const Chunk last = desc.chunk(landed - 1);
  ibv_sge target{reinterpret_cast<uintptr_t>(&control_.flush_target), 1, control_desc_.lkey};
  ibv_send_wr read{}, *rejected;
  read.sg_list = &target;
  read.num_sge = 1;
  read.opcode = IBV_WR_RDMA_READ;
  read.send_flags = IBV_SEND_SIGNALED;
  read.wr.rdma.remote_addr = desc.user.iova + desc.offset_in(desc.user, last) + last.bytes - 1;
  read.wr.rdma.rkey = desc.user.rkey;
  check_posted("ibv_post_send",
               ibv_post_send(reinterpret_cast<ibv_qp*>(flush_.loopback_queue_pair), &read, &rejected));
  flushing_ = landed;
}

}  // namespace gdr
