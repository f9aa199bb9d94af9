// Loads and saves weights as Python publishes them: one safetensors file, or shards with an index.
#include <stdexcept>

#include <ATen/ops/empty.h>
#include <nlohmann/json.hpp>

#include <accel/state.hpp>

#include "bytes.hpp"
#include "checkpoint/safetensors.hpp"
#include "contract/json.hpp"
#include "process/heartbeat.hpp"

namespace accel {
namespace {

namespace fs = std::filesystem;
using detail::File;
using detail::Header;

constexpr std::int64_t kMaxIndexBytes = 100 << 20;

StateDict load_file(const fs::path& path) {
  const File file = File::open(path);
  Header header;
  try {
    header = Header::read(file);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path.string() + " is not a whole safetensors file: " + error.what());
  }
  StateDict state;
  for (const auto& [name, type, shape, begin, end] : header.entries) {
    state[name] = at::empty(shape, type);
    file.read(header.data_start + begin, state[name].mutable_data_ptr(), end - begin);
    detail::post_progress();
  }
  return state;
}

/// Reads an index of shards, and returns the name of the file that holds each tensor.
std::map<std::string, std::string> read_index(const fs::path& path) {
  const File file = File::open(path);
  if (file.size() > kMaxIndexBytes) {
    throw std::runtime_error(path.string() + " is over 100 MiB, too long for an index of shards");
  }
  try {
    return contract::parse_json(file.read(0, file.size())).at("weight_map");
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error(path.string() + " is not an index of shards: " + error.what());
  }
}

StateDict load_shards(const fs::path& index) {
  std::map<std::string, StateDict> shards;
  StateDict state;
  for (const auto& [name, file] : read_index(index)) {
    if (fs::path(file).has_parent_path()) {
      throw std::runtime_error(index.string() + " names " + file + ", which is not beside it");
    }
    if (!shards.contains(file)) shards[file] = load_file(index.parent_path() / file);
    if (!shards[file].contains(name)) {
      throw std::runtime_error(c10::str(index.string(), " puts '", name, "' in ", file,
                                        ", which lacks it; fetch all the files again"));
    }
    state.insert(shards[file].extract(name));
  }
  // Like Python's loaders, also keep tensors that are in a shard but not listed in the index.
  for (auto& shard : shards) state.merge(shard.second);
  return state;
}

}  // namespace

void save_safetensors(const fs::path& path, const StateDict& state) {
  const Header header = Header::of(state);
  const std::string partial = path.string() + ".partial";
  try {
    File file = File::create(partial);
    file.append(header.preamble());
    for (const auto& entry : header.entries) {
      detail::each_piece(state.at(entry.name), [&](const at::Tensor& piece) {
        file.append(detail::view_of(piece));
        detail::post_progress();
      });
    }
    file.sync();
    detail::rename_durably(partial, path);
  } catch (...) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
}

StateDict load_safetensors(const fs::path& path) {
  if (!fs::is_directory(path)) {
    return path.string().ends_with(".index.json") ? load_shards(path) : load_file(path);
  }
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (fs::exists(path / name)) return load_safetensors(path / name);
  }
  throw std::runtime_error(path.string() + " has neither model.safetensors nor " +
                           "model.safetensors.index.json; name the file");
}

}  // namespace accel
