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

/// The collectives, over NCCL for CUDA tensors and over the host's backend for the rest. With no
/// other rank they do nothing. Those that only move data take tensors of every type.
class Group {
 public:
  /// A rank's stay in one collective, which may take several exchanges. The launcher's board shows
  /// it, and in debug mode the ranks first check that they all make the same call.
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
  bool connected() const { return links_ != nullptr; }
  /// Throws unless collectives can take the tensor.
  void check_device(const at::Tensor& tensor) const;

  // The exchanges. Each belongs inside a Call.
  void barrier();
  void all_reduce(const at::Tensor& tensor, Reduction reduction);
  void broadcast(at::TensorList tensors, int root);
  /// Every rank gets what rank 0 passes.
  std::string broadcast(std::string text);
  std::vector<at::Tensor> gather(const at::Tensor& tensor);
  std::vector<std::string> gather(std::string_view text);
  /// Throws on every rank, listing each one's text after `problem`, unless all are the same.
  void require_same(std::string_view text, std::string_view problem);

  // Exchanges of contiguous tensors, only if connected.
  /// `all` has a row for each rank, and gets every rank's `mine` in it.
  void all_gather(const at::Tensor& all, const at::Tensor& mine);
  c10::intrusive_ptr<c10d::Work> start_sum(const at::Tensor& tensor);
  /// Between two ranks, on the CPU. Tensors arrive in the order in which they were sent.
  c10::intrusive_ptr<c10d::Work> start_send(const at::Tensor& tensor, int to);
  c10::intrusive_ptr<c10d::Work> start_receive(const at::Tensor& tensor, int from);

 private:
  struct Links;

  void choose_device_backend(std::chrono::milliseconds timeout);
  void check_call(std::string_view call);
  /// `bytes` holds sizes[rank()] bytes.
  std::vector<at::Tensor> gather_bytes(const at::Tensor& bytes, at::IntArrayRef sizes);

  int rank_ = 0;
  int size_ = 1;
  at::Device device_;
  bool debug_;
  bool diverged_ = false;
  std::unique_ptr<Links> links_;
};

/// As in "Float[32, 10] on cpu". It leaves out the GPU's number, so that ranks can compare it.
std::string describe(const at::Tensor& tensor);

/// One line for each text, after the ranks that have it.
std::string list_by_rank(const std::vector<std::string>& texts);

}  // namespace accel::detail
