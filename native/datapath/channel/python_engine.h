// A Channel's calls as Python makes them. The usual arguments are read here; anything else, and everything
// that happens once for an array, goes to the Resolver of gdrdemo/api/resolver.py.
#pragma once

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "engine.h"
#include "module.h"
#include "route_cache.h"

namespace gdr {

namespace nb = nanobind;

using RoutePtr = std::shared_ptr<ArrayRoute>;
using Streams = std::vector<StreamHandle>;

[[noreturn]] inline void refuse(const std::string& why) { throw ChannelError(ChannelError::usage, why); }

inline std::shared_ptr<void> keep(nb::handle object) {
  return {object.inc_ref().ptr(), [](void* kept) {
            nb::gil_scoped_acquire gil;
            Py_DECREF(static_cast<PyObject*>(kept));
          }};
}

inline void add_stream(Streams& streams, uintptr_t handle) {
  const StreamHandle stream = handle ? reinterpret_cast<StreamHandle>(handle) : legacy_stream;
  if (std::find(streams.begin(), streams.end(), stream) == streams.end()) streams.push_back(stream);
}

class PythonEngine {
 public:
  PythonEngine(nb::object resolver, uintptr_t context, double timeout, bool cores_shared)
      : engine(context, timeout, cores_shared, check_signals),
        resolver_(resolver),
        view_(resolver.attr("view")),
        shortcuts_(resolver.attr("shortcuts")),
        numpy_array_(nb::module_::import_("numpy").attr("ndarray")),
        no_transfer_(resolver.attr("no_transfer")),
        own_stream_(reinterpret_cast<StreamHandle>(nb::cast<intptr_t>(resolver.attr("own_stream")))) {}

  void add_peer(const PeerSetup& setup, Pipeline& data, Pipeline& notes, RouteCache& routes, ArrayRoute& host,
                ArrayRoute& empty) {
    Peer& peer = engine.add_peer(setup, data, notes);
    peers_.emplace(setup.peer_rank, PeerState{&peer, setup.peer_rank, &routes, host.shared_from_this(),
                                              empty.shared_from_this(), {}, {}});
  }

  nb::object transfer(bool sends, nb::handle array, nb::handle rank, nb::handle tag, nb::handle stream) {
    Turn turn(*this);
    Streams streams;
    const MessagePtr message = prepare(sends, array, rank, tag, streams);
    if (message) run_blocking({message}, streams, stream);
    return record_of(message);
  }

  nb::tuple exchange(nb::handle outgoing, nb::handle dest, nb::handle send_tag, nb::handle incoming,
                     nb::handle source, nb::handle receive_tag, nb::handle stream) {
    Turn turn(*this);
    Streams streams;
    const MessagePtr send = prepare(true, outgoing, dest, send_tag, streams);
    const MessagePtr receive = prepare(false, incoming, source, receive_tag, streams);
    // The send comes last, so that its note can carry its bytes.
    if (send || receive) run_blocking(checked({receive, send}), streams, stream);
    return nb::make_tuple(record_of(send), record_of(receive));
  }

  // Checks and registers as `start` would. The result keeps the registration.
  RoutePtr check(nb::tuple part) {
    Turn turn(*this);
    Streams streams;
    const MessagePtr message = prepare(part, streams);
    return message ? message->route : nullptr;
  }

  Messages start(nb::list parts, nb::handle stream) {
    Turn turn(*this);
    Streams streams;
    Messages messages;
    for (nb::handle part : parts) messages.push_back(prepare(part, streams));
    add_named_stream(streams, stream);
    const Messages real = checked(messages);
    without_gil([&] { engine.start(real, streams); });
    return messages;
  }

  void enqueue(nb::list parts, nb::handle stream) {
    Turn turn(*this);
    Streams streams;
    add_named_stream(streams, stream);
    const bool named = !streams.empty();
    Messages messages;
    for (nb::handle part : parts) messages.push_back(prepare(part, streams));
    messages = checked(std::move(messages));
    if (messages.empty()) return;
    // DLPack orders the channel's own stream after the library's, but does not say which that is.
    if (!named && (streams.size() != 1 || streams[0] == own_stream_))
      refuse("name the stream to queue on with stream=: only CuPy and PyTorch arrays tell their current one");
    for (const MessagePtr& message : messages)
      if (message->direct()) stage_if_needed(*message, streams[0]);
    without_gil([&] { engine.enqueue(messages, streams); });
  }

  nb::list wait(nb::list started) {
    Turn turn(*this);
    const Messages messages = unwrap(started), real = without_nulls(messages);
    without_gil([&] { engine.wait(real); });
    nb::list records;
    for (const MessagePtr& message : messages)
      records.append(message && !message->mismatch.empty() ? nb::cast(message->mismatch) : record_of(message));
    return records;
  }

  bool test(nb::list started) {
    Turn turn(*this);
    const Messages messages = without_nulls(unwrap(started));
    bool finished = false;
    without_gil([&] { finished = engine.test(messages); });
    return finished;
  }

  void synchronize(bool sends_too) {
    Turn turn(*this);
    without_gil([&] { engine.synchronize(sends_too); });
  }

  // From here on every call raises UsageError(reason).
  void end(const std::string& reason) {
    Turn turn(*this);
    ended_ = reason;
  }

  // Once no link can reach them.
  void release_arrays() {
    Owners owners;
    engine.take_owners(owners);
  }

  Engine engine;
  bool in_use = false;  // The GIL guards it.

 private:
  struct PeerState {
    Peer* peer;
    int rank;
    RouteCache* routes;
    RoutePtr host_route, empty_route;
    std::vector<std::string> labels;
    // By bytes, direction and both ends' labels. Making a record costs more than a small message.
    std::map<std::tuple<uint64_t, bool, uint16_t, uint16_t>, nb::object> records;
  };

  // One call's hold on the channel.
  class Turn {
   public:
    explicit Turn(PythonEngine& owner) : owner_(owner), current_(owner.engine.context) {
      if (owner.in_use) refuse("another thread is using this channel: open one for each thread");
      if (!owner.ended_.empty()) refuse(owner.ended_);
      owner.in_use = true;
    }
    ~Turn() {
      owner_.engine.take_owners(owner_.spent_);
      owner_.spent_.clear();
      owner_.in_use = false;
    }

   private:
    PythonEngine& owner_;
    CurrentContext current_;
  };

  static void check_signals() {
    nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals()) throw nb::python_error();
  }

  template <class Work>
  static void without_gil(Work work) {
    nb::gil_scoped_release released;
    work();
  }

  static Messages unwrap(const nb::list& started) {
    Messages messages;
    for (nb::handle each : started)
      messages.push_back(each.is_none() ? nullptr : nb::cast<Message&>(each).shared_from_this());
    return messages;
  }

  static Messages without_nulls(Messages messages) {
    messages.erase(std::remove(messages.begin(), messages.end(), nullptr), messages.end());
    return messages;
  }

  // Leaves out those for MPI.PROC_NULL, and refuses a receive that overlaps another array of the call.
  static Messages checked(Messages messages) {
    messages = without_nulls(std::move(messages));
    if (messages.size() < 2) return messages;
    std::vector<std::tuple<uintptr_t, uintptr_t, bool>> ranges;
    for (const MessagePtr& each : messages)
      if (each->bytes) ranges.emplace_back(each->user.address, each->user.address + each->bytes, each->sends);
    std::sort(ranges.begin(), ranges.end());
    uintptr_t sends_end = 0, receives_end = 0;
    for (const auto& [start, end, sends] : ranges) {
      if (start < (sends ? receives_end : sends_end)) refuse("the arrays to send and to receive into overlap");
      if (!sends && start < receives_end) refuse("two arrays to receive into overlap");
      uintptr_t& furthest = sends ? sends_end : receives_end;
      furthest = std::max(furthest, end);
    }
    return messages;
  }

  void run_blocking(const Messages& messages, Streams& streams, nb::handle stream) {
    add_named_stream(streams, stream);
    without_gil([&] { engine.call(messages, streams); });
    for (const MessagePtr& message : messages)
      if (!message->mismatch.empty()) refuse(message->mismatch);
  }

  void add_named_stream(Streams& streams, nb::handle stream) {
    if (!stream.is_none()) add_stream(streams, nb::cast<uintptr_t>(resolver_.attr("stream")(stream)));
    if (!streams.empty() && !engine.context) refuse("the channel has no GPU, so it cannot wait for a CUDA stream");
  }

  // Null for MPI.PROC_NULL.
  PeerState* peer_of(nb::handle rank) {
    int number;
    if (PyLong_CheckExact(rank.ptr()) && nb::try_cast(rank, number))
      if (const auto found = peers_.find(number); found != peers_.end()) return &found->second;
    const nb::object checked = resolver_.attr("rank")(rank);
    return checked.is_none() ? nullptr : &peers_.at(nb::cast<int>(checked));
  }

  int32_t tag_of(nb::handle tag) {
    int32_t number;
    if (PyLong_CheckExact(tag.ptr()) && nb::try_cast(tag, number) && number >= 0) return number;
    return nb::cast<int32_t>(resolver_.attr("tag")(tag));
  }

  // True for a plain, contiguous NumPy array that the call may use as it is.
  bool read_numpy(nb::handle array, Message& message) {
    if (!array.type().is(numpy_array_)) return false;
    Py_buffer buffer;
    if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) return PyErr_Clear(), false;
    const bool usable = (message.sends || !buffer.readonly) && !std::strchr(buffer.format, 'O');
    message.user.address = reinterpret_cast<uintptr_t>(buffer.buf);
    message.bytes = size_t(buffer.len);
    PyBuffer_Release(&buffer);
    if (usable) message.owner = keep(array);
    return usable;
  }

  nb::object view_of(nb::handle array) {
    if (const nb::handle shortcut = PyDict_GetItem(shortcuts_.ptr(), array.type().ptr())) {
      try {
        if (nb::object view = shortcut(array); !view.is_none()) return view;
      } catch (const nb::python_error& error) {
        if (!error.matches(PyExc_Exception)) throw;  // The Resolver meets any other again, and words it.
      }
    }
    return view_(array);
  }

  // Gives the route of an array in CUDA's memory, and null for any other.
  RoutePtr read_view(nb::handle array, Message& message, PeerState& peer, Streams& streams) {
    constexpr int address = 0, size = 1, in_cuda = 2, writable = 3, stream = 5;  // View, in api/view.py.
    const auto view = nb::cast<nb::tuple>(view_of(array));
    if (!message.sends && !nb::cast<bool>(view[writable])) refuse("the array to receive into is read-only");
    message.user.address = nb::cast<uintptr_t>(view[address]);
    message.bytes = nb::cast<uint64_t>(view[size]);
    message.owner = keep(view);
    if (!message.bytes || !nb::cast<bool>(view[in_cuda])) return nullptr;
    if (!view[stream].is_none()) add_stream(streams, nb::cast<uintptr_t>(view[stream]));
    const RoutePtr known = engine.context ? peer.routes->find(message.user.address, message.bytes) : nullptr;
    return known ? known : nb::cast<ArrayRoute&>(resolver_.attr("route")(peer.rank, view)).shared_from_this();
  }

  MessagePtr prepare(nb::handle part, Streams& streams) {
    return prepare(nb::cast<bool>(part[0]), part[1], part[2], part[3], streams);
  }

  MessagePtr prepare(bool sends, nb::handle array, nb::handle rank, nb::handle tag, Streams& streams) {
    PeerState* peer = peer_of(rank);
    if (!peer) return nullptr;
    const auto message = std::make_shared<Message>();
    message->peer = peer->peer;
    message->sends = sends;
    message->tag = tag_of(tag);
    if (!read_numpy(array, *message)) message->route = read_view(array, *message, *peer, streams);
    ArrayRoute& route = *(message->route ? message->route : message->bytes ? peer->host_route : peer->empty_route);
    route.assign_to(*message, label_of(route, *peer));
    return message;
  }

  void stage_if_needed(Message& queued, StreamHandle stream) {
    const int rank = queued.peer->rank();
    const nb::object route = resolver_.attr("queued_route")(rank, queued.sends, reinterpret_cast<uintptr_t>(stream));
    if (route.is_none()) return;
    ArrayRoute& staged = nb::cast<ArrayRoute&>(route);
    staged.assign_to(queued, label_of(staged, peers_.at(rank)));
  }

  uint16_t label_of(ArrayRoute& route, PeerState& peer) {
    if (route.label) return *route.label;
    const auto known = std::find(peer.labels.begin(), peer.labels.end(), route.label_text);
    route.label = uint16_t(known - peer.labels.begin());
    if (known == peer.labels.end()) {
      peer.labels.push_back(route.label_text);
      engine.add_label(*peer.peer, route.label_text);
    }
    return *route.label;
  }

  nb::object record_of(const MessagePtr& message) {
    constexpr size_t most_records = 256;
    if (!message) return no_transfer_;
    PeerState& peer = peers_.at(message->peer->rank());
    const std::tuple key{message->bytes, message->sends, message->label, message->match->label};
    if (const auto found = peer.records.find(key); found != peer.records.end()) return found->second;
    if (peer.records.size() == most_records) peer.records.clear();
    std::string sender = peer.labels[message->label], receiver = engine.their_label(*message);
    if (!message->sends) sender.swap(receiver);
    const nb::object record = resolver_.attr("record")(peer.rank, message->bytes, sender, receiver);
    return peer.records[key] = record;
  }

  nb::object resolver_, view_, shortcuts_, numpy_array_, no_transfer_;
  StreamHandle own_stream_;
  std::unordered_map<int, PeerState> peers_;
  Owners spent_;
  std::string ended_;
};

}  // namespace gdr
