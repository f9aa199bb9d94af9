#pragma once

#include <span>
#include <string>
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
  Key setting;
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
  void set(Key key, const text::Strings& raw, Origin origin);
  void add(Entry entry) { entries_.push_back(std::move(entry)); }
  void merge(const Config& other);

  /// Every entry, replaced ones too, in the order of arrival.
  std::span<const Entry> entries() const { return entries_; }
  /// A line for each wrong value that is in force.
  text::Strings problems() const;

  /// The entry in force: the table's default if nobody gave one, with no items if there is none.
  Entry get(Key key) const;
  /// Whether any source gave a value.
  bool given(Key key) const { return source(key) != Source::built_in; }
  Source source(Key key) const;

  // The value in force, once `problems` is empty. Without one: empty, false or zero.
  std::string text(Key key) const { return get(key).text(); }
  text::Strings list(Key key) const { return get(key).items; }
  bool is_on(KeyOf<Type::toggle, Type::boolean> key) const { return text(key) == "true"; }
  int integer(KeyOf<Type::integer> key) const;
  double number(KeyOf<Type::number> key) const;

  /// The value in force as a message should cite it: "--num_processes 4", "gpu_ids: 0 (a.yaml:3)".
  std::string cite(Key key) const;

  /// torchrun's, if the command line lays the job out with torchrun's flags.
  Dialect dialect = Dialect::accelerate;

 private:
  const Entry* strongest(Key key) const;

  std::vector<Entry> entries_;
};

}  // namespace accel::config
