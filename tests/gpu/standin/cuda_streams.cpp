// The CUDA runtime's calls for streams, events and graphs.
#include "driver.hpp"
#include "stream.hpp"

using namespace standin;

/// CUDA's headers declare these types and leave them undefined.
struct CUevent_st {
  std::atomic<std::shared_ptr<Mark>> mark;  ///< Null until the event is first recorded.
};
struct CUuserObject_st {
  std::shared_ptr<void> object;
};

namespace {

Graph& graph_of(void* handle) { return *static_cast<Graph*>(handle); }

bool is_reached(cudaEvent_t event) {
  throw_if_faulted();
  const auto mark = event->mark.load();
  if (mark && mark->capture) throw Error{cudaErrorCapturedEvent};
  return !mark || mark->reached;
}

}  // namespace

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return call([&] { *stream = reinterpret_cast<cudaStream_t>(&Stream::create()); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return cudaStreamCreate(stream);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return cudaStreamCreate(stream);
}

cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamGetPriority(cudaStream_t, int* priority) {
  return call([&] { *priority = 0; });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return call([&] {
    refuse_during_capture();
    throw_if_faulted();
    if (!Stream::from(stream).is_idle()) throw Error{cudaErrorNotReady};
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([&] {
    refuse_during_capture();
    Stream::from(stream).synchronize();
  });
}

cudaError_t cudaDeviceSynchronize() { return call(Stream::synchronize_device); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return call([&] { Stream::from(stream).wait_for(event->mark); });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return call([&] { Stream::from(stream).launch([=] { function(argument); }); });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return call([&] {
    use_context();
    *event = new CUevent_st;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return cudaEventCreate(event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call([&] { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&] { event->mark = Stream::from(stream).mark(); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call([&] {
    refuse_during_capture();
    if (!is_reached(event)) throw Error{cudaErrorNotReady};
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call([&] {
    refuse_during_capture();
    spin_until([&] { return is_reached(event); });
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call([&] {
    if (!start->mark.load() || !end->mark.load()) throw Error{cudaErrorInvalidResourceHandle};
    if (!is_reached(start) || !is_reached(end)) throw Error{cudaErrorNotReady};
    const auto elapsed = end->mark.load()->reached_at - start->mark.load()->reached_at;
    *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return call([&] { *mode = exchange_capture_mode(*mode); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call([&] { Stream::from(stream).begin_capture(mode); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  return call([&] { *graph = reinterpret_cast<cudaGraph_t>(Stream::from(stream).end_capture()); });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     size_t* dependencies) {
  return call([&] {
    *status = cudaStreamCaptureStatusNone;
    const auto capture = Stream::from(stream).capture();
    if (!capture) return;
    *status =
        capture->invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
    if (id) *id = capture->id;
    if (graph) *graph = reinterpret_cast<cudaGraph_t>(capture->graph);
    if (dependencies) *dependencies = 0;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  return call([&] { *count = graph_of(graph).nodes.size(); });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* copy, cudaGraph_t graph, unsigned long long) {
  return call([&] { *copy = reinterpret_cast<cudaGraphExec_t>(new Graph(graph_of(graph))); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* copy, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(copy, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return call([&] {
    Stream::from(stream).launch([nodes = graph_of(graph).nodes] {
      for (const Work& node : nodes) {
        if (node) node();
      }
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call([&] { delete &graph_of(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  return call([&] { delete &graph_of(graph); });
}

// torch creates a user object with one reference, and then moves that reference to a graph.

cudaError_t cudaUserObjectCreate(cudaUserObject_t* handle, void* object, cudaHostFn_t destroy,
                                 unsigned, unsigned) {
  return call([&] { *handle = new CUuserObject_st{{object, destroy}}; });
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t handle, unsigned) {
  return call([&] { delete handle; });
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t handle, unsigned,
                                      unsigned flags) {
  graph_of(graph).retained.push_back(handle->object);
  return flags == cudaGraphUserObjectMove ? cudaUserObjectRelease(handle) : cudaSuccess;
}
