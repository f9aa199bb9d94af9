// NCCL's collectives, sends and receives. Each is launched on a stream, and moves real data.
#include <nccl.h>

#include <set>
#include <string_view>
#include <utility>

#include "communicator.hpp"
#include "driver.hpp"
#include "reduction.hpp"

using namespace standin;

namespace {

/// The calls that this thread has made since its outermost ncclGroupStart.
struct Group {
  int depth = 0;
  std::vector<Operation> operations;
  std::set<Communicator*> communicators;
  std::vector<cudaStream_t> streams;
};

thread_local Group group;

/// The whole group is one kernel, which all of its streams wait for.
void launch(const Group& ended) {
  Stream& first = Stream::from(ended.streams.front());
  const bool captured = first.capture() != nullptr;
  for (cudaStream_t other : ended.streams) first.wait_for(Stream::from(other).mark());
  for (const Communicator* each : ended.communicators) {
    if (!captured) first.wait_for(each->last_launch);
  }
  first.launch([operations = ended.operations] { complete(operations); });
  const auto end = first.mark();
  for (cudaStream_t other : ended.streams) Stream::from(other).wait_for(end);
  for (Communicator* each : ended.communicators) {
    if (!captured) each->last_launch = end;
  }
}

/// Builds one call's messages, in blocks of `count` elements.
class Call {
 public:
  Call(std::string_view kind, ncclComm_t handle, std::size_t count, ncclDataType_t type,
       Lane lane = Lane::collective)
      : communicator_(*reinterpret_cast<Communicator*>(handle)),
        lane_(lane),
        tag_(std::hash<std::string_view>()(kind)),
        type_(type),
        block_(count * size_of(type)) {}

  int rank() const { return communicator_.rank; }

  /// Sends the block with that index.
  Call& send(int peer, const void* blocks, int index = 0) {
    const std::span bytes(static_cast<const std::byte*>(blocks) + index * block_, block_);
    operation_.transfers.push_back(communicator_.send(lane_, peer, bytes, tag_));
    return *this;
  }

  Call& receive(int peer, void* blocks, int index = 0) {
    const std::span bytes(static_cast<std::byte*>(blocks) + index * block_, block_);
    operation_.transfers.push_back(communicator_.receive(lane_, peer, bytes, tag_));
    return *this;
  }

  Call& send_to_all(const void* block) {
    for (int peer = 0; peer < communicator_.size; ++peer) send(peer, block);
    return *this;
  }

  Call& scatter(const void* blocks) {
    for (int peer = 0; peer < communicator_.size; ++peer) send(peer, blocks, peer);
    return *this;
  }

  Call& gather(void* blocks) {
    for (int peer = 0; peer < communicator_.size; ++peer) receive(peer, blocks, peer);
    return *this;
  }

  Call& gather_and_reduce(void* block, ncclRedOp_t reduction) {
    const auto parts = std::make_shared<std::vector<std::byte>>(communicator_.size * block_);
    const std::span result(static_cast<std::byte*>(block), block_);
    operation_.finish = [=, type = type_] { reduce(*parts, result, type, reduction); };
    return gather(parts->data());
  }

  ncclResult_t submit(cudaStream_t stream) {
    ncclGroupStart();
    group.operations.push_back(std::move(operation_));
    group.communicators.insert(&communicator_);
    group.streams.push_back(stream);
    return ncclGroupEnd();
  }

 private:
  Communicator& communicator_;
  Lane lane_;
  std::size_t tag_;
  ncclDataType_t type_;
  std::size_t block_;
  Operation operation_{&communicator_.aborted};
};

}  // namespace

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--group.depth > 0 || group.operations.empty()) return ncclSuccess;
  const cudaError_t result = call([] { launch(std::exchange(group, {})); });
  return result == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  Call messages("all_reduce", comm, count, type);
  return messages.send_to_all(in).gather_and_reduce(out, reduction).submit(stream);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  Call messages("reduce_scatter", comm, count, type);
  return messages.scatter(in).gather_and_reduce(out, reduction).submit(stream);
}

ncclResult_t ncclReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, int root, ncclComm_t comm, cudaStream_t stream) {
  Call messages("reduce", comm, count, type);
  if (messages.rank() == root) messages.gather_and_reduce(out, reduction);
  return messages.send(root, in).submit(stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return Call("all_gather", comm, count, type).send_to_all(in).gather(out).submit(stream);
}

ncclResult_t ncclAlltoAll(const void* in, void* out, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return Call("all_to_all", comm, count, type).scatter(in).gather(out).submit(stream);
}

ncclResult_t ncclGather(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  Call messages("gather", comm, count, type);
  if (messages.rank() == root) messages.gather(out);
  return messages.send(root, in).submit(stream);
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  Call messages("broadcast", comm, count, type);
  if (messages.rank() == root) messages.send_to_all(in);
  return messages.receive(root, out).submit(stream);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Call("message", comm, count, type, Lane::point_to_point).send(peer, in).submit(stream);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Call("message", comm, count, type, Lane::point_to_point).receive(peer, out).submit(stream);
}
