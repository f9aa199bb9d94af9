// Tensors as plain bytes, which every backend can move and every file can hold.
#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

namespace accel::detail {

/// A flat view of a contiguous tensor's bytes, or else a copy of them.
inline at::Tensor bytes_of(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.detach().resolve_conj().resolve_neg().contiguous();
  // view() alone would keep the odd stride that a tensor of one element may have.
  return dense.as_strided({dense.numel()}, {1}).view(at::kByte);
}

inline at::Tensor from_bytes(const at::Tensor& bytes, at::ScalarType type, at::IntArrayRef shape) {
  if (bytes.numel() == 0) return at::empty(shape, bytes.options().dtype(type));
  return bytes.view(type).view(shape);
}

/// A tensor that uses the memory of `text`.
inline at::Tensor borrow_bytes(std::string_view text) {
  return at::from_blob(const_cast<char*>(text.data()), {std::ssize(text)}, at::kByte);
}

/// The memory of a contiguous CPU tensor.
inline std::string_view view_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

}  // namespace accel::detail
