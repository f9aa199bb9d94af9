// Reads and writes the safetensors format: an 8-byte length, a JSON header, and the tensors' bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <accel/state.hpp>

#include "checkpoint/files.hpp"

namespace accel::detail {

/// The header of a safetensors file, which says where each tensor's bytes are.
struct Header {
  struct Entry {
    std::string name;
    at::ScalarType type;
    std::vector<std::int64_t> shape;
    /// The tensor's bytes are [begin, end), counted from the end of the header.
    std::int64_t begin;
    std::int64_t end;
  };

  /// Returns the header for `state`, from the tensors' names, types and shapes alone. Which of two
  /// entries comes first does not depend on the other entries, so all ranks agree on the order.
  static Header of(const StateDict& state);
  /// Parses a header's JSON. Throws std::runtime_error if it is malformed.
  static Header parse(std::string_view text);
  /// Reads a file's header. Throws std::runtime_error unless the header matches the file's size.
  static Header read(const File& file);

  std::string text() const;
  /// Returns the start of the file: the length, and the JSON padded to a multiple of 8 bytes.
  std::string preamble() const;
  /// Returns a meta tensor for each entry, which has a type and a shape but no memory.
  StateDict shapes() const;
  std::int64_t data_bytes() const;

  std::vector<Entry> entries;  ///< Sorted by their offset in the file.
  /// The file offset at which the tensors begin. Only `read` sets it.
  std::int64_t data_start = 0;
};

/// Calls `take` with the tensor's bytes on the CPU, in row-major order, kPieceBytes at a time.
void each_piece(const at::Tensor& tensor, const std::function<void(const at::Tensor&)>& take);

}  // namespace accel::detail
