// Tells Python when each op, or each collective, starts and ends. See op_observer.py, which compiles and loads this file.

#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>

#include <cstring>
#include <sstream>
#include <thread>

// The little that we need of Python's stable interface. Its headers are often not installed.
extern "C" {
struct Object;
extern Object _Py_NoneStruct;
extern Object* PyExc_Exception;
int Py_IsInitialized();
int PyGILState_Ensure();
void PyGILState_Release(int);
void PyErr_Fetch(Object**, Object**, Object**);
void PyErr_Restore(Object*, Object*, Object*);
int PyErr_ExceptionMatches(Object*);
int Py_AddPendingCall(int (*)(void*), void*);
void PyErr_WriteUnraisable(Object*);
Object* PyObject_CallFunction(Object*, const char*, ...);
void Py_IncRef(Object*);
void Py_DecRef(Object*);
}

namespace {

Object* on_start = nullptr;
Object* on_end = nullptr;
Object* on_collective_start = nullptr;
Object* on_collective_end = nullptr;

// Arguments are written as the JSON of the label map's `Argument`.

void write_numbers(std::ostream& json, c10::IntArrayRef numbers) {
  json << '[';
  for (size_t i = 0; i < numbers.size(); i++) json << (i ? "," : "") << numbers[i];
  json << ']';
}

void write_tensor(std::ostream& json, const at::Tensor& tensor) {
  if (!tensor.defined()) return;
  json << "\"dtype\":\"" << tensor.dtype().name() << "\",\"shape\":";
  const bool has_shape = !tensor.is_nested() && !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
  write_numbers(json, has_shape ? tensor.sizes() : c10::IntArrayRef());
  if (has_shape && tensor.layout() == c10::kStrided) {
    json << ",\"strides\":";
    write_numbers(json, tensor.strides());
  }
}

bool is_number(const c10::IValue& value) { return value.isInt() || value.isDouble() || value.isBool(); }

void write_arguments(std::ostream& json, c10::ArrayRef<c10::IValue> values);

void write_argument(std::ostream& json, const c10::IValue& value) {
  const auto items = value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>();
  json << '{';
  if (value.isTensor()) {
    write_tensor(json, value.toTensor());
  } else if (std::any_of(items.begin(), items.end(), [](const auto& item) { return item.isTensor(); })) {
    json << "\"tensors\":";
    write_arguments(json, items);
  } else if (is_number(value)) {
    json << "\"value\":\"" << value << '"';
  } else if (value.isList() && std::all_of(items.begin(), items.end(), is_number)) {
    json << "\"value\":\"[";
    for (size_t i = 0; i < items.size(); i++) json << (i ? ", " : "") << items[i];
    json << "]\"";
  }
  json << '}';
}

void write_arguments(std::ostream& json, c10::ArrayRef<c10::IValue> values) {
  json << '[';
  for (size_t i = 0; i < values.size(); i++) write_argument(json << (i ? "," : ""), values[i]);
  json << ']';
}

std::string describe(const c10::IValue* values, size_t count) {
  std::ostringstream json;
  json.imbue(std::locale::classic());
  try {
    write_arguments(json, c10::ArrayRef<c10::IValue>(values, count));
  } catch (const std::exception&) {  // A tensor subclass that refuses to tell its shape.
    return "[]";
  }
  return json.str();
}

struct Raised {
  Object *type, *value, *traceback;

  static Raised take() {
    Raised raised;
    PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
    return raised;
  }
  void put_back() { PyErr_Restore(type, value, traceback); }
};

int raise_again(void* raised) {
  std::unique_ptr<Raised>(static_cast<Raised*>(raised))->put_back();
  return -1;
}

// Holds the GIL, and sets aside the exception that is on its way to the user's code if the op is ending by one.
class InPython {
 public:
  InPython() : gil_(PyGILState_Ensure()), pending_(Raised::take()) {}
  ~InPython() {
    pending_.put_back();
    PyGILState_Release(gil_);
  }

  // An observer cannot raise, so a Ctrl-C or a signal handler's exit that lands in one is raised again later.
  Object* checked(Object* result) {
    if (!result && PyErr_ExceptionMatches(PyExc_Exception)) {
      PyErr_WriteUnraisable(nullptr);
    } else if (!result) {
      Py_AddPendingCall(raise_again, new Raised(Raised::take()));
    }
    return result;
  }

 private:
  int gil_;
  Raised pending_;
};

struct Call : at::ObserverContext {
  explicit Call(Object* token) : token(token) {}
  Object* token;  // What on_start returned.
  std::thread::id thread = std::this_thread::get_id();
};

std::unique_ptr<at::ObserverContext> started(const at::RecordFunction& op) {
  if (!Py_IsInitialized()) return nullptr;
  const auto inputs = describe(op.inputs().data(), op.inputs().size());
  InPython python;
  Object* token = python.checked(PyObject_CallFunction(on_start, "sy", op.name(), inputs.c_str()));
  if (token && token != &_Py_NoneStruct) return std::make_unique<Call>(token);
  Py_DecRef(token);
  return nullptr;
}

void ended(const at::RecordFunction& op, at::ObserverContext* context) {
  if (!context || !Py_IsInitialized()) return;
  const auto outputs = describe(op.outputs().data(), op.outputs().size());
  Object* token = static_cast<Call*>(context)->token;
  InPython python;
  Py_DecRef(python.checked(PyObject_CallFunction(on_end, "Oy", token, outputs.c_str())));
  Py_DecRef(token);
}

// c10d opens a range such as `nccl:all_reduce` around each collective. Meanwhile it keeps the sizes and the group in
// this thread's debug information, from where the profiler takes them too.
std::unique_ptr<at::ObserverContext> collective_started(const at::RecordFunction& range) {
  if (!range.isAsync() || std::strncmp(range.name(), "nccl:", 5) != 0 || !Py_IsInitialized()) return nullptr;
  const torch::ParamCommsDebugInfo unknown;
  const auto* noted = c10::ThreadLocalDebugInfo::get(c10::DebugInfoKind::PARAM_COMMS_INFO);
  const auto& info = noted ? *static_cast<const torch::ParamCommsDebugInfo*>(noted) : unknown;
  InPython python;
  Object* token = python.checked(PyObject_CallFunction(
      on_collective_start, "ssLLiss", range.name(), info.getCollectiveName().c_str(),
      static_cast<long long>(info.getInMessageNelems()), static_cast<long long>(info.getOutMessageNelems()),
      info.getWorldSize(), c10::toString(info.getDType()), info.getProcessGroupName().c_str()));
  if (token && token != &_Py_NoneStruct) return std::make_unique<Call>(token);
  Py_DecRef(token);
  return nullptr;
}

// A range that ends on another thread ends on one of c10d's own, which must never wait for Python.
void collective_ended(const at::RecordFunction&, at::ObserverContext* context) {
  const auto* call = static_cast<Call*>(context);
  if (!call || call->thread != std::this_thread::get_id() || !Py_IsInitialized()) return;
  InPython python;
  Py_DecRef(python.checked(PyObject_CallFunction(on_collective_end, "O", call->token)));
  Py_DecRef(call->token);
}

}  // namespace

extern "C" uint64_t start_observing_collectives(Object* start, Object* end) {
  Py_IncRef(on_collective_start = start);
  Py_IncRef(on_collective_end = end);
  auto callback = at::RecordFunctionCallback(collective_started, collective_ended);
  return at::addThreadLocalCallback(callback.scopes({at::RecordScope::USER_SCOPE}));
}

extern "C" uint64_t start_observing(Object* start, Object* end) {
  // Kept for good: an op that is running when we stop still ends.
  Py_IncRef(on_start = start);
  Py_IncRef(on_end = end);
  auto callback = at::RecordFunctionCallback(started, ended);
  return at::addThreadLocalCallback(callback.needsInputs(true).needsOutputs(true).scopes({at::RecordScope::FUNCTION}));
}

extern "C" void stop_observing(uint64_t handle) { at::removeCallback(handle); }
