// NCCL's calls that make and end communicators. They all block, as NCCL's do by default.
#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <system_error>

#include "communicator.hpp"
#include "driver.hpp"

using namespace standin;

namespace {

thread_local std::string last_message;

Communicator& of(ncclComm_t handle) { return *reinterpret_cast<Communicator*>(handle); }

/// NCCL refuses two ranks on one GPU, unless NCCL_HOSTID makes it take them for two machines.
ncclResult_t refuse_shared_gpu(const Communicator& communicator) {
  const char* host = std::getenv("NCCL_HOSTID");
  const std::array<std::size_t, 2> own{std::hash<std::string>()(host ? host : ""),
                                       std::size_t(physical_index(communicator.device))};
  const auto all = communicator.exchange(own);
  for (int peer = 0; peer < communicator.size; ++peer) {
    if (peer == communicator.rank || all[peer] != own) continue;
    last_message =
        (std::ostringstream() << "Duplicate GPU detected : rank " << communicator.rank
                              << " and rank " << peer << " both on CUDA device " << own[1])
            .str();
    return ncclInvalidUsage;
  }
  return ncclSuccess;
}

void wait_for_launches(const Communicator& communicator) {
  const auto last = communicator.last_launch.load();
  while (last && !last->reached && !communicator.aborted)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

const char* ncclGetLastError(ncclComm_t) { return last_message.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  Communicator::create_id().copy(id->internal, sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  try {
    *handle = reinterpret_cast<ncclComm_t>(new Communicator(id.internal, rank, size));
    return refuse_shared_gpu(of(*handle));
  } catch (const std::system_error&) {
    last_message = "remote process exited or there was a network error";
    return ncclRemoteError;
  }
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t*) {
  return ncclCommInitRank(handle, size, id, rank);
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t* child,
                           ncclConfig_t*) {
  struct Member {
    int color, key, rank;
    ncclUniqueId id;
  };
  Member own{color, key, of(parent).rank};
  ncclGetUniqueId(&own.id);
  std::vector<Member> members = of(parent).exchange(own);
  *child = nullptr;
  if (of(parent).aborted) return ncclInternalError;
  if (color == NCCL_SPLIT_NOCOLOR) return ncclSuccess;
  std::erase_if(members, [&](const Member& each) { return each.color != color; });
  std::ranges::stable_sort(members, {}, &Member::key);
  const auto rank = std::ranges::find(members, own.rank, &Member::rank) - members.begin();
  return ncclCommInitRank(child, static_cast<int>(members.size()), members.front().id,
                          static_cast<int>(rank));
}

ncclResult_t ncclCommCount(ncclComm_t handle, int* size) {
  *size = of(handle).size;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  *rank = of(handle).rank;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) { return *error = ncclSuccess; }

ncclResult_t ncclCommRegister(ncclComm_t, void* buffer, size_t, void** registration) {
  *registration = buffer;
  return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t, void*) { return ncclSuccess; }

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  if (handle) of(handle).aborted = true;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  wait_for_launches(of(handle));
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return handle ? ncclCommFinalize(handle) : ncclSuccess;
}
