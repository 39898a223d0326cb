#include "note_queue.h"

namespace gdr {
namespace {

// An endless transfer whose chunks are the slots.
TransferDesc over_slots(const MemDesc& ring, const MemDesc& remote) {
  TransferDesc desc;
  desc.stage = ring;
  desc.remote = remote;
  desc.message_bytes = desc.chunk_bytes = ring.ring_bytes / NoteQueue::slots;
  desc.end = UINT64_MAX;
  desc.report_every = NoteQueue::slots / 4;
  return desc;
}

uintptr_t slot_of(const TransferDesc& desc, uint64_t number) {
  return desc.stage.address + number % NoteQueue::slots * desc.chunk_bytes;
}

}  // namespace

NoteQueue::NoteQueue(std::shared_ptr<Wire> wire, const Rings& rings, uintptr_t spare, uintptr_t context,
                     CopyMethod method)
    : wire_(std::move(wire)),
      context_(context),
      method_(method),
      out_(over_slots(rings.outgoing, rings.remote)),
      in_(over_slots(rings.incoming, {})) {
  if (out_.chunk_bytes < aligned_offset || out_.chunk_bytes != out_.slot_bytes())
    throw std::invalid_argument("the ring does not divide into slots for notes");
  for (size_t index = 0; index < spare_slots; ++index) free_spares_.push_back(spare + index * out_.chunk_bytes);
  release();
}

bool NoteQueue::SlotCopies::have_finished(uint64_t count) {
  if (count > finished) finished = started - copier->pending();
  return count <= finished;
}

uint64_t NoteQueue::copy(SlotCopies& copies, uintptr_t target, uintptr_t source, size_t bytes, bool on_gpu) {
  if (!on_gpu) return HostCopier().start(target, source, bytes, {}), 0;
  if (!copies.copier) copies.copier = std::make_unique<GpuCopier>(context_);
  copies.copier->start(target, source, bytes, method_);
  return ++copies.started;
}

void NoteQueue::stage(const Note& note, const MemDesc& payload) {
  const uintptr_t slot = slot_of(out_, staged_), offset = payload_offset(note);
  *reinterpret_cast<Note*>(slot) = note;
  if (note.payload_bytes)
    out_copies_.needed[staged_ % slots] =
        copy(out_copies_, slot + offset, payload.address, note.payload_bytes, payload.on_gpu);
  lengths_[staged_++ % slots] = offset + note.payload_bytes;
}

uint64_t NoteQueue::push(const Note& note, const MemDesc& payload) {
  if (unstaged_.empty() && wire_->may_stage(out_, staged_))
    stage(note, payload);
  else
    unstaged_.push_back({note, payload, {}});
  return ++pushed_;
}

uint64_t NoteQueue::push_text(Note note, const std::string& text) {
  const uint8_t kind = note.kind;
  size_t start = 0;
  do {
    std::string part = text.substr(start, payload_limit());
    start += part.size();
    note.payload_bytes = uint32_t(part.size());
    note.kind = Note::text | (start == text.size() ? kind : 0);
    unstaged_.push_back({note, {}, std::move(part)});
    ++pushed_;
  } while (start < text.size());
  return pushed_;
}

void NoteQueue::push_last(const Note& note, const std::string& text) { out_.end = push_text(note, text); }

bool NoteQueue::post() {
  const uint64_t before = staged_ + posted_;
  for (; !unstaged_.empty() && wire_->may_stage(out_, staged_); unstaged_.pop_front()) {
    Unstaged& next = unstaged_.front();
    if (!next.text.empty()) next.payload.address = reinterpret_cast<uintptr_t>(next.text.data());
    stage(next.note, next.payload);
  }
  while (posted_ < staged_ && out_copies_.done(posted_)) {
    out_.message_bytes = lengths_[posted_ % slots];
    if (wire_->send(out_, posted_, posted_ + 1) == posted_) break;
    ++posted_;
  }
  return staged_ + posted_ != before;
}

bool NoteQueue::release() {
  const uint64_t before = released_;
  while (released_ < popped_ && in_copies_.done(released_)) ++released_;
  // Telling the sender costs a message, so room is announced in batches.
  if (released_ + slots - expected_ >= slots / 4) expected_ = wire_->expect(in_, expected_, released_ + slots);
  return released_ != before;
}

bool NoteQueue::progress() {
  const bool posted = post();
  return release() || posted;
}

const Note* NoteQueue::pop() {
  if (popped_ == arrived_ && arrived_ < expected_) arrived_ = wire_->arrived(in_);
  return popped_ < arrived_ ? reinterpret_cast<const Note*>(slot_of(in_, popped_++)) : nullptr;
}

uint64_t NoteQueue::unload(const Note& note, const MemDesc& target) {
  in_copies_.needed[(popped_ - 1) % slots] =
      copy(in_copies_, target.address, payload_of(note), note.payload_bytes, target.on_gpu);
  return popped_;
}

std::string NoteQueue::text_of(const Note& note) {
  return {reinterpret_cast<const char*>(payload_of(note)), note.payload_bytes};
}

uintptr_t NoteQueue::take_spare() {
  if (free_spares_.empty()) return 0;
  const uintptr_t spare = free_spares_.back();
  free_spares_.pop_back();
  return spare;
}

void NoteQueue::set_aside(const Note& note, uintptr_t spare) {
  HostCopier().start(spare, payload_of(note), note.payload_bytes, {});
}

uint64_t NoteQueue::unload_spare(uintptr_t spare, size_t bytes, const MemDesc& target) {
  return copy(in_copies_, target.address, spare, bytes, target.on_gpu);
}

}  // namespace gdr
