// A Channel's traffic with one other rank.
//
// Both ends announce each send and receive in a note. A send starts once it is matched and both arrays are
// ready. A small staged message travels in a note; any other on the Pipeline, in the order that the sender
// started them.
//
// A note may also come while the receiver's kernel still runs, if a spare slot awaits it. So the slower rank of
// an exchange finds its halo in host memory. On a shared GPU it then also launches its next kernel first, which
// saves a context switch.
#pragma once

#include <optional>
#include <unordered_map>

#include "matcher.h"
#include "note_queue.h"
#include "pipeline.h"

namespace gdr {

// How to cut the messages of one size class. See ChunkPlan in gdrdemo/links/chunks.py.
struct ChunkRule {
  size_t largest_chunk, ring_bytes;
  CopyMethod method;
};

struct PeerSetup {
  int rank, peer_rank;
  std::string name, link;  // For error messages.
  Rings data_rings, note_rings;
  uintptr_t spare_address;
  CopyMethod note_copies;
  // Entry n is for sizes up to 2 to the n. Both ends have the same tables.
  std::vector<ChunkRule> unstaged_rules, host_rules, gpu_rules;
};

class Peer {
 public:
  // Finished messages give their `owner` to `owners`.
  Peer(PeerSetup setup, Pipeline& data, Pipeline& notes, std::vector<std::shared_ptr<void>>& owners);

  int rank() const { return setup_.peer_rank; }
  // Labels count from zero on each end.
  void add_label(const std::string& text);
  const std::string& their_label(uint16_t label) const { return their_labels_.at(label); }

  // Announces the messages, which are one call if they are blocking.
  void post(const MessagePtr* messages, size_t count);
  // Does what can be done without waiting, and says whether anything moved. A failure is kept, not thrown.
  bool progress();
  bool busy() const { return !unfinished_.empty(); }
  std::vector<MessagePtr> unfinished() const;
  bool calls_mpi() const { return notes_.carrier() == Carrier::mpi; }

  // Why this message will never finish, if so.
  std::optional<ChannelError> failure_of(const Message& message) const;
  // Why this message has not finished after `seconds` without progress.
  ChannelError timeout_of(const Message& message, double seconds) const;

  // After `say_goodbye`, `part` takes the place of `progress`. It says whether the goodbye has arrived.
  void say_goodbye(const std::string& reason);
  bool part();
  bool has_left() const { return goodbye_ || link_error_; }

 private:
  template <class Work>
  bool guarded(Work work);
  bool read_notes();
  void read(const Note& note);
  void read_text(const Note& note);
  void hear(const Note& note);
  void prepare_to_wait(const MessagePtr& receive, Note& note);
  void take_decided();
  bool fits_in_note(const Message& send) const;
  bool can_start(Message& send) const;
  void start(const MessagePtr& send, Note note);
  void become_ready(const MessagePtr& receive);
  bool start_waiting();
  TransferDesc desc_of(const Message& message) const;
  bool run_pipeline();
  bool finish();
  ChannelError transfer_failed(ChannelError::Kind kind, std::exception_ptr cause) const;

  PeerSetup setup_;
  Pipeline& pipeline_;
  NoteQueue notes_;
  Matcher matcher_;
  std::vector<std::shared_ptr<void>>& owners_;

  uint64_t announced_ = 0, heard_ = 0;
  std::unordered_map<uint64_t, MessagePtr> unfinished_;                   // By number.
  std::unordered_map<uint64_t, std::shared_ptr<RemoteMessage>> unready_;  // Their receives, by number.
  std::optional<Announcement> first_of_two_;
  // Matched sends that have not started, and receives that are not ready.
  std::vector<MessagePtr> waiting_;
  // The first of each is on the Pipeline.
  std::deque<MessagePtr> sending_, receiving_;
  std::vector<MessagePtr> finishing_;

  std::vector<std::string> their_labels_;
  std::string text_;
  std::optional<std::string> goodbye_;
  std::exception_ptr link_error_;
  bool left_unfinished_ = false;
};

}  // namespace gdr
