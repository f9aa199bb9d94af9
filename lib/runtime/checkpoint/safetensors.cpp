#include "checkpoint/safetensors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>

#include <nlohmann/json.hpp>

#include "bytes.hpp"
#include "contract/json.hpp"

namespace accel::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

struct Type {
  at::ScalarType torch;
  std::string_view name;
};

constexpr std::array<Type, 16> kTypes{{
    {at::kBool, "BOOL"},
    {at::kByte, "U8"},
    {at::kUInt16, "U16"},
    {at::kUInt32, "U32"},
    {at::kUInt64, "U64"},
    {at::kChar, "I8"},
    {at::kShort, "I16"},
    {at::kInt, "I32"},
    {at::kLong, "I64"},
    {at::kFloat8_e4m3fn, "F8_E4M3"},
    {at::kFloat8_e5m2, "F8_E5M2"},
    {at::kHalf, "F16"},
    {at::kBFloat16, "BF16"},
    {at::kFloat, "F32"},
    {at::kDouble, "F64"},
    {at::kComplexFloat, "C64"},
}};
constexpr const char* kMetadata = "__metadata__";
constexpr std::int64_t kLengthBytes = sizeof(std::uint64_t);
/// A file with a longer JSON header is refused, as Python's safetensors package refuses it.
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;

void require_storable(const std::string& name, const at::Tensor& tensor) {
  if (!tensor.defined()) throw std::invalid_argument("cannot save '" + name + "': it is undefined");
  if (name == kMetadata) throw std::invalid_argument("safetensors reserves the name " + name);
  const auto* type = std::ranges::find(kTypes, tensor.scalar_type(), &Type::torch);
  if (type != kTypes.end() && tensor.layout() == at::kStrided) return;
  throw std::invalid_argument("safetensors cannot hold '" + name + "', a " + tensor.toString());
}

Header::Entry parse_entry(const std::string& name, const nlohmann::json& entry) {
  const auto written = entry.at("dtype").get<std::string>();
  const auto* type = std::ranges::find(kTypes, written, &Type::name);
  if (type == kTypes.end()) throw std::runtime_error("'" + name + "' has the type " + written);
  const auto shape = entry.at("shape").get<std::vector<std::int64_t>>();
  const auto [begin, end] = entry.at("data_offsets").get<std::array<std::int64_t, 2>>();

  // Multiply out the tensor's size in bytes, checking for overflow. A dimension of 0 counts as 1,
  // because the strides of an empty tensor must not overflow either.
  auto extent = static_cast<std::int64_t>(c10::elementSize(type->torch));
  bool impossible = begin < 0 || begin > end;
  for (const std::int64_t length : shape) {
    impossible |=
        length < 0 || __builtin_mul_overflow(extent, std::max<std::int64_t>(length, 1), &extent);
  }
  const bool empty = std::ranges::count(shape, 0) > 0;
  if (impossible || (empty ? 0 : extent) != end - begin) {
    throw std::runtime_error("the shape of '" + name + "' does not fit its bytes");
  }
  return {name, type->torch, shape, begin, end};
}

}  // namespace

Header Header::of(const StateDict& state) {
  Header header;
  for (const auto& [name, tensor] : state) {
    require_storable(name, tensor);
    header.entries.push_back({name, tensor.scalar_type(), tensor.sizes().vec(), 0,
                              static_cast<std::int64_t>(tensor.nbytes())});
  }
  // Put the widest types first, so that every tensor is aligned for a reader that maps the file.
  std::ranges::stable_sort(header.entries, std::greater(),
                           [](const Entry& entry) { return c10::elementSize(entry.type); });
  for (std::int64_t offset = 0; Entry& entry : header.entries) {
    entry.begin = offset;
    offset = entry.end += offset;
  }
  return header;
}

Header Header::parse(std::string_view text) try {
  Header header;
  for (const auto& [name, entry] : contract::parse_json(text).get<nlohmann::json::object_t>()) {
    if (name != kMetadata) header.entries.push_back(parse_entry(name, entry));
  }
  std::ranges::sort(header.entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  return header;
} catch (const nlohmann::json::exception& error) {
  throw std::runtime_error(std::string("its header is malformed: ") + error.what());
}

Header Header::read(const File& file) {
  const std::int64_t size = file.size();
  std::uint64_t length = 0;
  if (size >= kLengthBytes) file.read(0, &length, kLengthBytes);
  if (std::cmp_greater(length, size - kLengthBytes)) {
    throw std::runtime_error("it ends before its header does");
  }
  if (length > kMaxHeaderBytes) throw std::runtime_error("its header is over 100 MB");
  Header header = parse(file.read(kLengthBytes, length));
  header.data_start = kLengthBytes + length;
  // The tensors must cover the rest of the file, with no gap or overlap. Otherwise bytes were added
  // or lost, and the tensors would be read from the wrong offsets.
  std::int64_t end = 0;
  for (const Entry& entry : header.entries) {
    if (entry.end > size - header.data_start)
      throw std::runtime_error("it ends before '" + entry.name + "'");
    if (entry.begin != std::exchange(end, entry.end)) {
      throw std::runtime_error("'" + entry.name + "' does not begin where the last tensor ends");
    }
  }
  if (header.data_start + end != size) throw std::runtime_error("it is longer than its tensors");
  return header;
}

std::string Header::text() const {
  nlohmann::json header{{kMetadata, {{"format", "pt"}}}};
  for (const auto& [name, type, shape, begin, end] : entries) {
    header[name]["dtype"] = std::ranges::find(kTypes, type, &Type::torch)->name;
    header[name]["shape"] = shape;
    header[name]["data_offsets"] = {begin, end};
  }
  return header.dump();
}

std::string Header::preamble() const {
  std::string padded = text();
  padded.append((kLengthBytes - padded.size() % kLengthBytes) % kLengthBytes, ' ');
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(std::uint64_t{padded.size()});
  return std::string(length.begin(), length.end()) + padded;
}

StateDict Header::shapes() const {
  StateDict shapes;
  for (const Entry& entry : entries) {
    shapes[entry.name] = at::empty(entry.shape, at::dtype(entry.type).device(at::kMeta));
  }
  return shapes;
}

std::int64_t Header::data_bytes() const { return entries.empty() ? 0 : entries.back().end; }

void each_piece(const at::Tensor& tensor, const std::function<void(const at::Tensor&)>& take) {
  if (tensor.numel() == 0) return;
  const at::Tensor bytes = bytes_of(tensor);
  for (std::int64_t offset = 0; offset < bytes.numel(); offset += kPieceBytes) {
    take(bytes.slice(0, offset, offset + kPieceBytes).cpu());
  }
}

}  // namespace accel::detail
