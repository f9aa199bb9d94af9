#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/settings.hpp"

namespace accel::config {

/// Where a value came from, from the weakest source to the strongest.
enum class Source { built_in, detected, file, scheduler, flag };

struct Origin {
  Source source = Source::built_in;
  std::string where = "default";  ///< "cluster.yaml:7", "--nnodes", "Slurm"
};

/// One value that one source gave for one setting.
struct Entry {
  const Setting* setting;
  text::Strings items;  ///< Canonical if `valid`, otherwise as they were given.
  Origin origin;
  bool valid = true;

  std::string text() const { return text::join(items, ","); }
  /// "cluster.yaml:7: num_processes is 'two', but must be a whole number from 1 up"
  std::string problem() const;
};

/// Everything that any source said. A key's value is that of its strongest source, and of the later
/// entry among equals. Wrong values are kept, since a stronger source may still replace them.
class Config {
 public:
  /// Converts `raw` by the setting's type.
  void set(std::string_view key, const text::Strings& raw, Origin origin);
  void add(Entry entry) { entries_.push_back(std::move(entry)); }
  void merge(const Config& other);

  /// Every entry, replaced ones too, in the order of arrival.
  std::span<const Entry> entries() const { return entries_; }
  /// A line for each wrong value that is in force.
  text::Strings problems() const;

  /// The entry in force: the table's default if nobody gave one, with no items if there is none.
  Entry get(std::string_view key) const;
  /// Whether any source gave a value.
  bool given(std::string_view key) const { return source(key) != Source::built_in; }
  Source source(std::string_view key) const;

  // The value in force, once `problems` is empty. Without one: empty, false or zero.
  std::string text(std::string_view key) const { return get(key).text(); }
  text::Strings list(std::string_view key) const { return get(key).items; }
  bool is_on(std::string_view key) const { return text(key) == "true"; }
  int integer(std::string_view key) const;
  double number(std::string_view key) const;

  /// The value in force as a message should cite it: "--num_processes 4", "gpu_ids: 0 (a.yaml:3)".
  std::string cite(std::string_view key) const;

  /// Whether the command line lays the job out with torchrun's flags.
  bool uses_torchrun_layout() const;

 private:
  const Entry* strongest(const Setting& setting) const;

  std::vector<Entry> entries_;
};

}  // namespace accel::config
