// Implements the public DataParallel class by forwarding to detail::Replica, in replica.hpp.
#include <accel/data_parallel.hpp>

#include "training/replica.hpp"

namespace accel {

DataParallel::DataParallel(const Accelerator& accelerator, const ModuleRef& model,
                           const DataParallelOptions& options)
    : replica_(std::make_shared<detail::Replica>(accelerator, model, options)) {}

void DataParallel::accumulate(const Loss& loss) { replica_->accumulate(loss); }

double DataParallel::reduce(const Loss& loss) { return replica_->reduce(loss).count; }

at::Tensor DataParallel::clip_grad_norm(double max_norm) {
  replica_->require_reduced("clip the gradients");
  at::Tensor norm = replica_->gradient_norm();
  replica_->clip(norm, max_norm);
  return norm;
}

void DataParallel::zero_grad() { replica_->zero_grad(); }

const ModuleRef& DataParallel::model() const { return replica_->model(); }

const std::vector<at::Tensor>& DataParallel::parameters() const { return replica_->parameters(); }

bool DataParallel::accumulating() const { return replica_->accumulating(); }

StateDict DataParallel::state() const { return replica_->state(); }

void DataParallel::load_state(const StateDict& state) { replica_->load_state(state); }

}  // namespace accel
