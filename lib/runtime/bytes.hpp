// Converts tensors to and from plain bytes, which every backend can send and every file can hold.
#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

namespace accel::detail {

/// Returns the tensor's bytes as a flat tensor: a view if it is contiguous, and otherwise a copy.
inline at::Tensor bytes_of(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.detach().resolve_conj().resolve_neg().contiguous();
  // A tensor of one element may have any stride, which view() alone would keep.
  return dense.as_strided({dense.numel()}, {1}).view(at::kByte);
}

inline at::Tensor from_bytes(const at::Tensor& bytes, at::ScalarType type, at::IntArrayRef shape) {
  if (bytes.numel() == 0) return at::empty(shape, bytes.options().dtype(type));
  return bytes.view(type).view(shape);
}

/// Returns a byte tensor that uses the memory of `text`, without copying or owning it.
inline at::Tensor borrow_bytes(std::string_view text) {
  return at::from_blob(const_cast<char*>(text.data()), {std::ssize(text)}, at::kByte);
}

/// Returns the memory of a contiguous CPU tensor, without copying it.
inline std::string_view view_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

}  // namespace accel::detail
