// Whole files, written so that they survive a crash. Failures throw std::system_error.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace accel::detail {

std::string read_file(const std::filesystem::path& path);
/// Returns once the bytes are on disk.
void write_file(const std::filesystem::path& path, std::string_view bytes);
/// Returns once the new name is on disk.
void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to);
void sync_folder(const std::filesystem::path& folder);

}  // namespace accel::detail
