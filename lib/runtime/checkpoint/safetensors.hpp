// The format: the header's length in 8 bytes, the header in JSON, and the tensors' bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <accel/state.hpp>

#include "checkpoint/files.hpp"

namespace accel::detail {

struct Header {
  struct Entry {
    std::string name;
    at::ScalarType type;
    std::vector<std::int64_t> shape;
    std::int64_t begin;  ///< Its bytes are [begin, end) of those after the header.
    std::int64_t end;
  };

  /// Needs only names, types and shapes. The order of any two entries depends on nothing else.
  static Header of(const StateDict& state);
  /// These two throw std::runtime_error for anything but a header, or a whole file.
  static Header parse(std::string_view text);
  static Header read(const File& file);

  std::string text() const;
  /// All that goes before the tensors' bytes.
  std::string preamble() const;
  /// Tensors with no memory.
  StateDict shapes() const;
  std::int64_t data_bytes() const;

  std::vector<Entry> entries;   ///< In the order of their bytes.
  std::int64_t data_start = 0;  ///< In the file that it was read from.
};

/// Gives `take` the tensor's bytes on the CPU, in row-major order and pieces of kPieceBytes.
void each_piece(const at::Tensor& tensor, const std::function<void(const at::Tensor&)>& take);

}  // namespace accel::detail
