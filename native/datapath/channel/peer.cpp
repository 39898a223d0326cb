#include "peer.h"

#include <utility>

namespace gdr {
namespace {

// Keeps the order of the rest.
template <class Predicate>
bool remove_where(std::vector<MessagePtr>& messages, Predicate predicate) {
  const size_t before = messages.size();
  messages.erase(std::remove_if(messages.begin(), messages.end(), predicate), messages.end());
  return messages.size() != before;
}

size_t size_class(size_t bytes) { return bytes <= 1 ? 0 : 64 - size_t(__builtin_clzll(bytes - 1)); }

size_t divide_up(size_t total, size_t part) { return (total + part - 1) / part; }

MemDesc first_bytes(MemDesc ring, size_t bytes) {
  ring.ring_bytes = std::min(ring.ring_bytes, bytes);
  return ring;
}

}  // namespace

Peer::Peer(PeerSetup setup, Pipeline& data, Pipeline& notes, std::vector<std::shared_ptr<void>>& owners)
    : setup_(std::move(setup)),
      pipeline_(data),
      notes_(notes.wire(), setup_.note_rings, setup_.spare_address, data.context(), setup_.note_copies),
      matcher_(setup_.rank, setup_.peer_rank),
      owners_(owners) {
  data.wire()->allow_one_ahead();
}

void Peer::add_label(const std::string& text) {
  Note note;
  note.kind = Note::label;
  notes_.push_text(note, text);
}

// A peer that closes takes its queues with it. Its goodbye, which may be unread, is then the better reason.
template <class Work>
bool Peer::guarded(Work work) {
  if (link_error_) return false;
  try {
    return work();
  } catch (const std::exception&) {
    link_error_ = std::current_exception();
  }
  part();
  return true;
}

void Peer::post(const MessagePtr* messages, size_t count) {
  guarded([&] { return read_notes(); });
  const MessagePtr* const end = messages + count;
  for (const MessagePtr* each = messages; each != end; ++each) {
    Message& message = **each;
    message.number = announced_++;
    message.first_of_two = message.blocking && each + 1 != end;
    unfinished_.emplace(message.number, *each);
    matcher_.add(*each);
  }
  matcher_.end_call();
  if (goodbye_) return;
  guarded([&] {
    for (const MessagePtr* each = messages; each != end; ++each) {
      Message& message = **each;
      Note note;
      note.kind = Note::announces;
      if (!message.check_ready() && !message.sends && message.bytes) prepare_to_wait(*each, note);
      note.announcement = message;
      if (message.sends && can_start(message)) {
        remove_where(matcher_.decided, [&](const MessagePtr& other) { return other == *each; });
        start(*each, note);
      } else {
        message.notes_out = notes_.push(note);
      }
    }
    take_decided();
    notes_.progress();  // First, so that the peer gets ready while the bytes travel.
    return run_pipeline();
  });
}

void Peer::prepare_to_wait(const MessagePtr& receive, Note& note) {
  waiting_.push_back(receive);
  if (receive->on_gpu && receive->staged && receive->bytes <= notes_.payload_limit())
    receive->spare = notes_.take_spare();
  if (receive->spare) note.kind |= Note::has_spare;
}

bool Peer::progress() {
  return guarded([&] {
    bool moved = read_notes();
    moved |= start_waiting();
    moved |= notes_.progress();
    moved |= run_pipeline();
    if (!finish()) return moved;
    // The call may end here, so leave the CQ drained. The reference NIC takes a last poll that found something
    // as a sign to wake its own thread, which costs more than the message.
    if (notes_.carrier() == Carrier::nic) read_notes();
    return true;
  });
}

bool Peer::read_notes() {
  bool any = false;
  for (const Note* note; (note = notes_.pop()); any = true) {
    read(*note);
    if (note->kind & Note::starts && unfinished_.size() == 1) return true;  // Nothing else is waited for.
  }
  return any;
}

void Peer::read(const Note& note) {
  if (note.kind & Note::text) read_text(note);
  if (note.kind & Note::announces) hear(note);
  if (note.kind & Note::ready)  // It may cross a note that carries the bytes.
    if (const auto theirs = unready_.extract(note.number)) theirs.mapped()->ready = true;
  if (!(note.kind & Note::starts)) return;
  const MessagePtr& receive = unfinished_.at(note.number);
  if (!receive->ready) {
    NoteQueue::set_aside(note, receive->spare);
    receive->set_aside = true;
  } else if (note.payload_bytes) {
    receive->notes_in = notes_.unload(note, receive->user);
    finishing_.push_back(receive);
  } else {
    receiving_.push_back(receive);
    if (receiving_.size() == 1) pipeline_.receive_one(desc_of(*receive));
  }
}

void Peer::read_text(const Note& note) {
  text_ += NoteQueue::text_of(note);
  if (note.kind & Note::label) their_labels_.push_back(std::exchange(text_, {}));
  if (note.kind & Note::goodbye) {
    goodbye_ = std::exchange(text_, {});
    left_unfinished_ = note.number != 0;
  }
}

void Peer::hear(const Note& note) {
  const Announcement& announcement = note.announcement;
  if (announcement.first_of_two) {
    first_of_two_ = announcement;
    return;
  }
  const bool has_spare = note.kind & Note::has_spare;
  const auto add = [&](const Announcement& part) {
    const auto theirs = std::make_shared<RemoteMessage>(RemoteMessage{part, heard_++, has_spare});
    if (!part.sends && !part.ready && part.bytes) unready_.emplace(theirs->number, theirs);
    matcher_.add(theirs);
  };
  if (const auto first = std::exchange(first_of_two_, std::nullopt)) add(*first);
  add(announcement);
  matcher_.end_call();
  take_decided();
}

void Peer::take_decided() {
  for (MessagePtr& message : matcher_.decided) {
    if (!message->mismatch.empty() || !message->bytes)
      finishing_.push_back(std::move(message));
    else if (message->sends)
      waiting_.push_back(std::move(message));
  }
  matcher_.decided.clear();
}

bool Peer::fits_in_note(const Message& send) const {
  return send.bytes <= notes_.payload_limit() && !send.direct() && !send.match->direct();
}

bool Peer::can_start(Message& send) const {
  if (!send.bytes || !send.match || !send.mismatch.empty()) return false;
  return (send.match->ready || (send.match->has_spare && fits_in_note(send))) && send.check_ready();
}

void Peer::start(const MessagePtr& send, Note note) {
  note.kind |= Note::starts;
  note.number = send->match->number;
  if (!send->match->ready) unready_.erase(note.number);
  if (fits_in_note(*send)) {
    note.payload_bytes = uint32_t(send->bytes);
    finishing_.push_back(send);
  } else {
    sending_.push_back(send);
    if (sending_.size() == 1) pipeline_.send_one(desc_of(*send));
  }
  send->notes_out = notes_.push(note, send->user);
}

void Peer::become_ready(const MessagePtr& receive) {
  if (receive->set_aside) {
    receive->copies_in = notes_.unload_spare(receive->spare, receive->bytes, receive->user);
    finishing_.push_back(receive);
  } else {
    Note note;
    note.kind = Note::ready;
    note.number = receive->number;
    receive->notes_out = notes_.push(note);
  }
}

bool Peer::start_waiting() {
  return remove_where(waiting_, [&](const MessagePtr& message) {
    if (message->sends ? !can_start(*message) : !message->check_ready()) return false;
    if (message->sends)
      start(message, {});
    else
      become_ready(message);
    return true;
  });
}

TransferDesc Peer::desc_of(const Message& message) const {
  const Announcement& other = *message.match;
  const bool gpu_copies = (message.staged && message.on_gpu) || (other.staged && other.on_gpu);
  const auto& rules = gpu_copies                       ? setup_.gpu_rules
                      : message.staged || other.staged ? setup_.host_rules
                                                       : setup_.unstaged_rules;
  const ChunkRule& rule = rules[std::min(size_class(message.bytes), rules.size() - 1)];
  TransferDesc desc;
  desc.user = message.user;
  desc.message_bytes = message.bytes;
  // Equal chunks, so that the last is no sliver.
  desc.chunk_bytes = divide_up(message.bytes, divide_up(message.bytes, rule.largest_chunk));
  desc.chunk_bytes = std::min({desc.slot_bytes(), rule.largest_chunk, desc.message_bytes});
  desc.use_memcpy2d = rule.method.use_memcpy2d;
  desc.copies_by_flag = rule.method.by_flag;
  const Rings& rings = setup_.data_rings;
  if (message.staged) desc.stage = first_bytes(message.sends ? rings.outgoing : rings.incoming, rule.ring_bytes);
  if (message.sends)
    desc.remote = other.staged ? first_bytes(rings.remote, rule.ring_bytes) : MemDesc{0, other.iova, 0, other.rkey};
  return desc;
}

bool Peer::run_pipeline() {
  if (sending_.empty() && receiving_.empty()) return false;
  const size_t before = finishing_.size();
  const bool moved = pipeline_.progress();
  if (!sending_.empty() && pipeline_.messages_sent()) {
    finishing_.push_back(std::move(sending_.front()));
    sending_.pop_front();
    if (!sending_.empty()) pipeline_.send_one(desc_of(*sending_.front()));
  }
  if (!receiving_.empty() && pipeline_.messages_received()) {
    finishing_.push_back(std::move(receiving_.front()));
    receiving_.pop_front();
    if (!receiving_.empty()) pipeline_.receive_one(desc_of(*receiving_.front()));
  }
  return moved || finishing_.size() != before;
}

bool Peer::finish() {
  if (finishing_.empty()) return false;
  const uint64_t departed = notes_.departed();
  return remove_where(finishing_, [&](const MessagePtr& message) {
    // A refused receive still tells the peer that it is ready, so that the peer can forget it.
    const bool will_tell = !message->sends && !message->ready && message->bytes;
    if (will_tell || message->notes_out > departed || message->notes_in > notes_.released()) return false;
    if (!notes_.has_unloaded(message->copies_in)) return false;
    message->finished = true;
    if (message->spare) notes_.give_back(message->spare);
    message->route.reset();
    message->prerequisite.reset();
    if (message->owner) owners_.push_back(std::move(message->owner));
    unfinished_.erase(message->number);
    return true;
  });
}

std::vector<MessagePtr> Peer::unfinished() const {
  std::vector<MessagePtr> messages;
  for (const auto& [number, message] : unfinished_) messages.push_back(message);
  return messages;
}

ChannelError Peer::transfer_failed(ChannelError::Kind kind, std::exception_ptr cause) const {
  return {kind, "the transfer with " + setup_.name + " over " + setup_.link + " failed: ", cause};
}

std::optional<ChannelError> Peer::failure_of(const Message& message) const {
  if (message.finished) return std::nullopt;
  // A peer that left nothing unfinished has done its part of every message that has a match.
  if (goodbye_ && (left_unfinished_ || link_error_ || !message.match))
    return ChannelError(ChannelError::peer_lost, setup_.name + " " + *goodbye_);
  if (link_error_) return transfer_failed(ChannelError::failed, link_error_);
  return std::nullopt;
}

ChannelError Peer::timeout_of(const Message& message, double seconds) const {
  if (message.match) return transfer_failed(ChannelError::peer_lost, std::make_exception_ptr(Stalled(seconds)));
  const std::string tag = message.tag ? " with tag " + std::to_string(message.tag) : "";
  return {ChannelError::peer_lost,
          setup_.name + " made no matching call" + tag + " within " + format_seconds(seconds) +
              ": it has died or hung, or waits for another rank. If it is only slow, raise Options.timeout"};
}

void Peer::say_goodbye(const std::string& reason) {
  Note note;
  note.kind = Note::goodbye;
  note.number = unfinished_.size();
  notes_.push_last(note, reason);
}

bool Peer::part() {
  try {
    while (const Note* note = notes_.pop())
      if (note->kind & Note::text) read_text(*note);
    notes_.progress();
    return notes_.all_delivered();
  } catch (const std::exception&) {
    if (!link_error_) link_error_ = std::current_exception();
    return true;
  }
}

}  // namespace gdr
