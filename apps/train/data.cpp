#include "data.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include <zlib.h>

namespace train {
namespace {

namespace fs = std::filesystem;

constexpr char kDigitsCsvGz[] =
#include "digits.inc"
    ;

/// Decompresses gzip data. Bytes that are not gzipped are returned unchanged.
std::string gunzip(std::string bytes) {
  if (!bytes.starts_with("\x1f\x8b")) return bytes;
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(bytes.data())};
  constexpr int kGzipOnly = 16 + MAX_WBITS;
  if (inflateInit2(&stream, kGzipOnly) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> owner(&stream, inflateEnd);
  std::string plain;
  std::array<char, 1 << 16> piece;
  const auto left = [&] {
    return bytes.data() + bytes.size() - reinterpret_cast<char*>(stream.next_in);
  };
  for (int status = Z_OK; status != Z_STREAM_END || left() > 0;) {
    // pigz and cat make files of several gzip members, so continue with the next member.
    if (status == Z_STREAM_END) inflateReset(&stream);
    stream.avail_in = std::min<std::ptrdiff_t>(left(), piece.size());
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_BUF_ERROR) throw std::runtime_error("its gzip data is cut short");
    if (status != Z_OK && status != Z_STREAM_END)
      throw std::runtime_error("its gzip data is damaged");
    plain.append(piece.data(), piece.size() - stream.avail_out);
  }
  return plain;
}

/// The contents of an IDX file, MNIST's format. Its first dimension counts the images or labels.
struct Idx {
  fs::path path;
  std::int64_t items = 0;
  std::int64_t bytes_each = 1;
  std::string values;
};

Idx parse_idx(std::string_view bytes, int dimensions) {
  const std::size_t header = 4 + 4 * dimensions;
  if (bytes.size() < header) throw std::runtime_error("it is too short to be an IDX file");
  const auto number = [&](int index) {
    std::int64_t big_endian = 0;
    for (const unsigned char byte : bytes.substr(4 * index, 4)) big_endian = big_endian << 8 | byte;
    return big_endian;
  };
  constexpr int kUnsignedBytes = 0x0800;
  if (number(0) != kUnsignedBytes + dimensions) {
    throw std::runtime_error(std::string("it is not an IDX file of ") +
                             (dimensions == 1 ? "labels" : "images"));
  }
  Idx idx{.items = number(1), .values = std::string(bytes.substr(header))};
  std::int64_t expected = idx.items;
  std::string shape = std::to_string(idx.items);
  bool huge = false;
  for (int i = 2; i <= dimensions; ++i) {
    huge |= __builtin_mul_overflow(expected, number(i), &expected);
    shape += " x " + std::to_string(number(i));
  }
  if (huge || expected != std::ssize(idx.values)) {
    throw std::runtime_error("its header promises " + shape + " bytes, but " +
                             std::to_string(idx.values.size()) + " follow");
  }
  if (expected == 0) throw std::runtime_error("it holds no data");
  idx.bytes_each = expected / idx.items;
  return idx;
}

Idx read_idx(const fs::path& folder, const std::string& stem, int dimensions) {
  const std::string ending = "idx" + std::to_string(dimensions) + "-ubyte";
  const std::string usual = stem + "-" + ending;
  for (const auto& name : {usual, usual + ".gz", stem + "." + ending}) {
    const fs::path path = folder / name;
    if (!fs::is_regular_file(path)) continue;
    std::ifstream file(path, std::ios::binary);
    if (!file)
      throw std::system_error(errno, std::generic_category(), "cannot read " + path.string());
    std::ostringstream bytes;
    bytes << file.rdbuf();
    try {
      Idx idx = parse_idx(gunzip(std::move(bytes).str()), dimensions);
      idx.path = path;
      return idx;
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(path.string() + ": " + error.what() + "; get the file again");
    }
  }
  throw std::runtime_error(folder.string() + " has no " + usual + " or " + usual +
                           ".gz; --data takes a directory with the four files of MNIST's layout");
}

Images read_images(const fs::path& folder, const std::string& part) {
  const Idx pixels = read_idx(folder, part + "-images", 3);
  const Idx labels = read_idx(folder, part + "-labels", 1);
  if (pixels.items != labels.items) {
    throw std::runtime_error(pixels.path.string() + " has " + std::to_string(pixels.items) +
                             " images, but " + labels.path.string() + " has " +
                             std::to_string(labels.items) + " labels");
  }
  Images images{.pixels_each = pixels.bytes_each};
  images.pixels.reserve(pixels.values.size());
  for (const unsigned char pixel : pixels.values) images.pixels.push_back(pixel / 255.0F);
  for (const unsigned char label : labels.values) images.labels.push_back(label);
  return images;
}

}  // namespace

Data digits() {
  constexpr int kPixels = 64;
  constexpr float kBlack = 16;
  Data data{.name = "UCI handwritten digits (E. Alpaydin, C. Kaynak)",
            .train = {.pixels_each = kPixels},
            .test = {.pixels_each = kPixels},
            .classes = 10};
  std::istringstream csv(gunzip({kDigitsCsvGz, sizeof kDigitsCsvGz - 1}));
  std::string line;
  for (int row = 0; std::getline(csv, line); ++row) {
    Images& images = row % 5 == 4 ? data.test : data.train;
    std::istringstream cells(line);
    int value = 0;
    for (int i = 0; i < kPixels && cells >> value; ++i) {
      images.pixels.push_back(value / kBlack);
      cells.ignore();
    }
    cells >> value;
    images.labels.push_back(value);
  }
  return data;
}

Data read_idx_folder(const fs::path& folder) {
  if (!fs::is_directory(folder)) throw std::runtime_error(folder.string() + " is not a directory");
  Data data{
      .name = folder, .train = read_images(folder, "train"), .test = read_images(folder, "t10k")};
  if (data.train.pixels_each != data.test.pixels_each) {
    throw std::runtime_error(
        folder.string() + " has training images of " + std::to_string(data.train.pixels_each) +
        " pixels, but test images of " + std::to_string(data.test.pixels_each));
  }
  data.classes =
      1 + std::max(std::ranges::max(data.train.labels), std::ranges::max(data.test.labels));
  return data;
}

}  // namespace train
