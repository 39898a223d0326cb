// Notes between two ends, in order, over a Wire of their own: announcements, and small messages whole.
// Each takes one slot of a ring in host memory, so it needs no word from the receiver first.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "copier.h"
#include "message.h"
#include "wire.h"

namespace gdr {

struct Note {
  // Bits, because a send that can start at once is announced and started in one note.
  enum Kind : uint8_t {
    announces = 1,
    ready = 2,       // The receive `number` may now be written to.
    starts = 4,      // The bytes for the receive `number` are in this note, or else next on the Pipeline.
    text = 8,        // Carries part of the text of the next label or goodbye.
    label = 16,      // Gives that text the next label.
    goodbye = 32,    // The sender has closed. `number` counts the messages that it left unfinished.
    has_spare = 64,  // The announced receive takes a payload in a note even before it is ready.
  };
  Announcement announcement;
  uint64_t number = 0;
  uint32_t payload_bytes = 0;
  uint8_t kind = 0;
};

// One end's rings. `outgoing` and `remote` are one memory on shm, and `remote` is unused on mpi.
struct Rings {
  MemDesc outgoing, remote, incoming;
};

class NoteQueue {
 public:
  static constexpr size_t slots = 32, spare_slots = 8;

  // `spare` is pinned memory for `spare_slots` more slots, which only this end uses.
  NoteQueue(std::shared_ptr<Wire> wire, const Rings& rings, uintptr_t spare, uintptr_t context, CopyMethod method);

  size_t payload_limit() const { return std::max(out_.chunk_bytes - aligned_offset, aligned_offset - sizeof(Note)); }
  Carrier carrier() const { return wire_->carrier(); }

  // Both give the count that `departed` must reach. The payload is read at any time until then.
  uint64_t push(const Note& note, const MemDesc& payload = {});
  uint64_t push_text(Note note, const std::string& text);
  // Pushes a last note, whose arrival `all_delivered` can tell.
  void push_last(const Note& note, const std::string& text);
  // Does what can be done without waiting, and says whether anything moved.
  bool progress();
  // The notes that will arrive without any further call on this end.
  uint64_t departed() { return carrier() == Carrier::mpi ? wire_->sent() : posted_; }
  bool all_delivered() { return posted_ == pushed_ && (carrier() == Carrier::memory || wire_->sent() == pushed_); }

  // The next note, or null. It lasts until the next `progress`.
  const Note* pop();
  // Copies that note's payload, and gives the count that `released` must reach.
  uint64_t unload(const Note& note, const MemDesc& target);
  static std::string text_of(const Note& note);
  uint64_t released() const { return released_; }

  // A spare slot keeps a payload until its GPU array is ready, and so frees the ring for later notes.
  uintptr_t take_spare();  // Zero if all are taken.
  void give_back(uintptr_t spare) { free_spares_.push_back(spare); }
  static void set_aside(const Note& note, uintptr_t spare);
  // Gives the count to ask `has_unloaded` about.
  uint64_t unload_spare(uintptr_t spare, size_t bytes, const MemDesc& target);
  bool has_unloaded(uint64_t count) { return in_copies_.have_finished(count); }

 private:
  // A tiny payload shares the note's cache line. Copy engines prefer an aligned one.
  static constexpr size_t aligned_offset = TransferDesc::slot_alignment;
  static size_t payload_offset(const Note& note) {
    return sizeof note + note.payload_bytes <= aligned_offset ? sizeof note : aligned_offset;
  }
  static uintptr_t payload_of(const Note& note) { return reinterpret_cast<uintptr_t>(&note) + payload_offset(note); }

  struct Unstaged {
    Note note;
    MemDesc payload;
    std::string text;
  };
  // The GPU's copies into, or out of, the slots of one ring.
  struct SlotCopies {
    std::unique_ptr<GpuCopier> copier;
    uint64_t started = 0, finished = 0;
    std::array<uint64_t, slots> needed{};  // For each slot, how many must have finished.

    bool have_finished(uint64_t count);
    bool done(uint64_t number) { return have_finished(needed[number % slots]); }
  };

  void stage(const Note& note, const MemDesc& payload);
  // Gives how many of `copies` must finish for this one to be done.
  uint64_t copy(SlotCopies& copies, uintptr_t target, uintptr_t source, size_t bytes, bool on_gpu);
  bool post();
  bool release();

  std::shared_ptr<Wire> wire_;
  uintptr_t context_;
  CopyMethod method_;
  TransferDesc out_, in_;
  SlotCopies out_copies_, in_copies_;
  std::deque<Unstaged> unstaged_;
  std::vector<uintptr_t> free_spares_;
  std::array<size_t, slots> lengths_{};
  uint64_t pushed_ = 0, staged_ = 0, posted_ = 0;
  uint64_t expected_ = 0, arrived_ = 0, popped_ = 0, released_ = 0;
};

}  // namespace gdr
