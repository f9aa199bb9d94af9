// The runtime's process group, through which all its collectives go.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <accel/accelerator.hpp>
#include <accel/contract.hpp>

namespace c10d {
class Work;
}

namespace accel::detail {

/// Runs collectives over NCCL for CUDA tensors, and over Gloo or shared memory for CPU tensors.
/// Without other ranks, they do nothing. Collectives that only move data accept every element type.
class Group {
 public:
  /// Marks the scope of one named operation of all ranks, such as "save_checkpoint", which may
  /// consist of several collectives. The launcher's hang reports show that the rank is in it.
  /// In debug mode, the ranks first check that they all make the same call.
  class Call {
   public:
    Call(Group& group, std::string_view name, at::TensorList tensors = {},
         std::string_view detail = {});
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();
  };

  Group(const std::optional<contract::Identity>& identity, at::Device device, bool debug,
        std::chrono::milliseconds timeout);
  ~Group();

  int rank() const { return rank_; }
  int size() const { return size_; }
  std::string backend_name() const;
  bool connected() const { return backends_ != nullptr; }
  /// Throws unless the tensor is defined, and is on the CPU or on this rank's device.
  void check_device(const at::Tensor& tensor) const;

  // The collectives. Call each while a Group::Call exists, which names it for hang reports.
  void barrier();
  void all_reduce(const at::Tensor& tensor, Reduction reduction);
  void broadcast(at::TensorList tensors, int root);
  /// Returns rank 0's `text` on every rank.
  std::string broadcast(std::string text);
  std::vector<at::Tensor> gather(const at::Tensor& tensor);
  std::vector<std::string> gather(std::string_view text);
  /// Throws on every rank unless all ranks pass the same `text`. The message is `problem`, followed
  /// by each rank's text.
  void require_same(std::string_view text, std::string_view problem);

  // The methods below need contiguous tensors, and `connected()` must be true.
  /// Fills row r of `all` with the tensor `mine` of rank r.
  void all_gather(const at::Tensor& all, const at::Tensor& mine);
  c10::intrusive_ptr<c10d::Work> start_sum(const at::Tensor& tensor);
  /// Starts to send a CPU tensor to one rank. Tensors arrive in the order in which they were sent.
  c10::intrusive_ptr<c10d::Work> start_send(const at::Tensor& tensor, int to);
  c10::intrusive_ptr<c10d::Work> start_receive(const at::Tensor& tensor, int from);

 private:
  struct Backends;

  void choose_device_backend(std::chrono::milliseconds timeout);
  void check_call(std::string_view call);
  /// Returns every rank's `bytes`. `sizes` must hold the number of bytes of each rank.
  std::vector<at::Tensor> gather_bytes(const at::Tensor& bytes, at::IntArrayRef sizes);

  int rank_ = 0;
  int size_ = 1;
  at::Device device_;
  bool debug_;
  bool diverged_ = false;
  std::unique_ptr<Backends> backends_;
};

/// Returns text such as "Float[32, 10] on cpu". The GPU's index is left out, so that the texts of
/// different ranks can be compared.
std::string describe(const at::Tensor& tensor);

/// Formats one text for each rank as lines such as "ranks 1-2: TEXT", merging equal neighbours.
std::string list_by_rank(const std::vector<std::string>& texts);

}  // namespace accel::detail
