// The names by which Python knows a Channel's engine, its set-up and its errors.
#include "python_engine.h"

namespace gdr {
namespace {

using namespace nb::literals;

nb::object error_class(const char* name) { return nb::module_::import_("gdrdemo.base.errors").attr(name); }

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ChannelError& error) {
    constexpr const char* names[] = {"UsageError", "PeerLost", "GdrError"};
    std::string text = error.what();
    try {
      if (error.cause) nb::cpp_function([&] { std::rethrow_exception(error.cause); })();
    } catch (const nb::python_error& cause) {  // As the module's own translator words it.
      text += nb::str(cause.value()).c_str();
    }
    PyErr_SetString(error_class(names[error.kind]).ptr(), text.c_str());
  }
}

void bind_setup(nb::module_& module) {
  module.attr("NOTE_SLOTS") = NoteQueue::slots;
  module.attr("SPARE_NOTE_SLOTS") = NoteQueue::spare_slots;
  nb::class_<Rings>(module, "Rings").def(nb::init<MemDesc, MemDesc, MemDesc>(), "outgoing"_a, "remote"_a, "incoming"_a);
  nb::class_<CopyMethod>(module, "CopyMethod").def(nb::init<bool, bool>(), "use_memcpy2d"_a, "by_flag"_a);
  nb::class_<ChunkRule>(module, "ChunkRule").def(nb::init<size_t, size_t, CopyMethod>());
  using Rules = std::vector<ChunkRule>;
  nb::class_<PeerSetup>(module, "PeerSetup")
      .def(nb::init<int, int, std::string, std::string, Rings, Rings, uintptr_t, CopyMethod, Rules, Rules, Rules>(),
           "rank"_a, "peer_rank"_a, "name"_a, "link"_a, "data_rings"_a, "note_rings"_a, "spare_address"_a,
           "note_copies"_a, "unstaged_rules"_a, "host_rules"_a, "gpu_rules"_a);
  nb::class_<ArrayRoute>(module, "ArrayRoute")
      .def(nb::new_([](const MemDesc& place, bool staged, const std::string& label) {
        const auto route = std::make_shared<ArrayRoute>();
        route->place = place;
        route->staged = staged;
        route->label_text = label;
        return route;
      }));
  nb::class_<RouteCache>(module, "RouteCache")
      .def(nb::init<>())
      .def("add", &RouteCache::add, "route"_a, "address"_a, "size"_a, "blocks"_a, "registration"_a)
      .def("find", &RouteCache::find)
      .def("forget", &RouteCache::forget)
      .def("uses", &RouteCache::uses);
}

}  // namespace

void bind_channel(nb::module_& module) {
  nb::register_exception_translator(translate);
  bind_setup(module);
  nb::class_<Message>(module, "Message");
  using Self = PythonEngine;
  const auto any = nb::arg().none();
  nb::class_<Self>(module, "ChannelEngine")
      .def(nb::init<nb::object, uintptr_t, double, bool>())
      .def("add_peer", &Self::add_peer, nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>(), nb::keep_alive<1, 5>())
      .def("transfer", &Self::transfer, any, any, any, any, any)
      .def("exchange", &Self::exchange, any, any, any, any, any, any, any)
      .def("check", &Self::check)
      .def("start", &Self::start, any, any)
      .def("enqueue", &Self::enqueue, any, any)
      .def("wait", &Self::wait)
      .def("test", &Self::test)
      .def("synchronize", &Self::synchronize)
      .def("end", &Self::end)
      .def("release_arrays", &Self::release_arrays)
      .def(
          "say_goodbye",
          [](Self& self, const std::string& reason, double seconds) {
            return self.engine.say_goodbye(reason, seconds);
          },
          WithoutGil())
      .def(
          "stop", [](Self& self) { self.engine.stop(); }, WithoutGil())
      .def_ro("in_use", &Self::in_use)
      .def_prop_ro("broken", [](Self& self) { return self.engine.broken.load(); })
      .def_prop_ro("lends_memory", [](Self& self) { return self.engine.lends_memory(); })
      .def_prop_ro("calls_mpi", [](Self& self) { return self.engine.calls_mpi(); })
      .def_prop_rw(
          "timeout", [](Self& self) { return self.engine.timeout.load(); },
          [](Self& self, double seconds) { self.engine.timeout = seconds; });
}

}  // namespace gdr
