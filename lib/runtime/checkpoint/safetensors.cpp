// The format: the header's length in 8 bytes, the header in JSON, and the tensors' bytes.
#include "checkpoint/safetensors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>

#include <c10/util/safe_numerics.h>
#include <nlohmann/json.hpp>

#include "bytes.hpp"
#include "checkpoint/files.hpp"

namespace accel {
namespace detail {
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
constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);

std::string_view type_name(const std::string& name, const at::Tensor& tensor) {
  if (!tensor.defined()) throw std::invalid_argument("cannot save '" + name + "': it is undefined");
  const auto* type = std::ranges::find(kTypes, tensor.scalar_type(), &Type::torch);
  if (type != kTypes.end() && tensor.layout() == at::kStrided) return type->name;
  throw std::invalid_argument("safetensors cannot hold '" + name + "', a " + tensor.toString());
}

at::Tensor decode_tensor(const std::string& name, const nlohmann::json& entry,
                         std::string_view data) {
  const auto written = entry.at("dtype").get<std::string>();
  const auto* type = std::ranges::find(kTypes, written, &Type::name);
  if (type == kTypes.end()) throw std::runtime_error("'" + name + "' has the type " + written);
  const auto shape = entry.at("shape").get<std::vector<std::int64_t>>();
  const auto [begin, end] = entry.at("data_offsets").get<std::array<std::uint64_t, 2>>();
  if (begin > end || end > data.size()) throw std::runtime_error("it ends before '" + name + "'");

  std::uint64_t size = c10::elementSize(type->torch);
  bool impossible = false;
  for (const std::int64_t length : shape) {
    impossible |= length < 0 || c10::mul_overflows(size, static_cast<std::uint64_t>(length), &size);
  }
  if (impossible || size != end - begin) {
    throw std::runtime_error("the shape of '" + name + "' does not fit its bytes");
  }
  at::Tensor tensor = at::empty(shape, type->torch);
  if (size > 0) std::memcpy(tensor.mutable_data_ptr(), &data[begin], size);
  return tensor;
}

}  // namespace

std::string encode_safetensors(const StateDict& state) {
  nlohmann::json header{{kMetadata, {{"format", "pt"}}}};
  std::vector<const StateDict::value_type*> entries;
  for (const auto& entry : state) {
    header[entry.first]["dtype"] = type_name(entry.first, entry.second);
    entries.push_back(&entry);
  }
  // With the widest types first, every tensor is aligned for a reader that maps the file.
  std::ranges::stable_sort(entries, std::greater(),
                           [](const auto* entry) { return entry->second.element_size(); });
  std::size_t size = 0;
  for (const auto* entry : entries) {
    header[entry->first]["shape"] = entry->second.sizes().vec();
    header[entry->first]["data_offsets"] = {size, size + entry->second.nbytes()};
    size += entry->second.nbytes();
  }
  std::string text = header.dump();
  text.append((kLengthBytes - text.size() % kLengthBytes) % kLengthBytes, ' ');

  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(std::uint64_t{text.size()});
  std::string bytes(length.begin(), length.end());
  bytes.reserve(kLengthBytes + text.size() + size);
  bytes += text;
  for (const auto* entry : entries) bytes += view_of(bytes_of(entry->second.cpu()));
  return bytes;
}

StateDict decode_safetensors(std::string_view bytes) {
  std::uint64_t length = 0;
  bytes.copy(reinterpret_cast<char*>(&length), kLengthBytes);
  if (bytes.size() < kLengthBytes || length > bytes.size() - kLengthBytes) {
    throw std::runtime_error("it ends before its header does");
  }
  try {
    StateDict state;
    for (const auto& [name, entry] : nlohmann::json::parse(bytes.substr(kLengthBytes, length))
                                         .get<nlohmann::json::object_t>()) {
      if (name == kMetadata) continue;
      state[name] = decode_tensor(name, entry, bytes.substr(kLengthBytes + length));
    }
    return state;
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error(std::string("its header is malformed: ") + error.what());
  }
}

}  // namespace detail

void save_safetensors(const std::filesystem::path& path, const StateDict& state) {
  const std::string partial = path.string() + ".partial";
  try {
    detail::write_file(partial, detail::encode_safetensors(state));
    detail::rename_durably(partial, path);
  } catch (const std::system_error&) {
    std::error_code ignored;
    std::filesystem::remove(partial, ignored);
    throw;
  }
}

StateDict load_safetensors(const std::filesystem::path& path) {
  const std::string bytes = detail::read_file(path);
  try {
    return detail::decode_safetensors(bytes);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path.string() + " is not a whole safetensors file: " + error.what());
  }
}

}  // namespace accel
