// Holds the values that flags, schedulers and the config file gave, and knows which value wins.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "config/settings.hpp"

namespace accel::config {

/// Where a value came from, ordered from the weakest source to the strongest.
enum class Source { built_in, detected, file, scheduler, flag };

struct Origin {
  Source source = Source::built_in;
  std::string where = "default";  ///< For messages: "cluster.yaml:7", "--nnodes", "Slurm".
};

/// The value that one source gave for one setting.
struct Entry {
  Key setting;
  text::Strings items;  ///< In canonical spelling if `valid`, otherwise as the user typed them.
  Origin origin;
  bool valid = true;

  std::string text() const { return text::join(items, ","); }
  /// Returns the error for an invalid entry, such as "cluster.yaml:7: num_processes is 'two', but
  /// must be a whole number from 1 up".
  std::string problem() const;
};

/// The values from all sources. A setting takes its value from the strongest source; between
/// equally strong entries the later entry wins. Invalid values are kept and not reported at once,
/// because a stronger source may still override them.
class Config {
 public:
  /// Parses `raw` according to the setting's type, and adds the result as an entry.
  void set(Key key, const text::Strings& raw, Origin origin);
  void add(Entry entry) { entries_.push_back(std::move(entry)); }
  void merge(const Config& other);

  /// Returns every entry in the order in which it was added, including overridden entries.
  std::span<const Entry> entries() const { return entries_; }
  /// Returns an error message for each invalid value that no stronger source overrides.
  text::Strings problems() const;

  /// Returns the winning entry. If no source gave a value, the entry holds the default from the
  /// settings table, or no items if the setting has no default.
  Entry get(Key key) const;
  /// True if any source gave a value for the setting.
  bool given(Key key) const { return source(key) != Source::built_in; }
  Source source(Key key) const;

  // These getters return the winning value, and assume that `problems()` is empty. A setting
  // without a value reads as empty, false or zero.
  std::string text(Key key) const { return get(key).text(); }
  text::Strings list(Key key) const { return get(key).items; }
  bool is_on(KeyOf<Type::toggle, Type::boolean> key) const { return text(key) == "true"; }
  int integer(KeyOf<Type::integer> key) const;
  double number(KeyOf<Type::number> key) const;

  /// Returns the winning value as a message should quote it: "--num_processes 4" for a flag,
  /// "gpu_ids: 0 (a.yaml:3)" for a line of a file.
  std::string cite(Key key) const;

  /// Dialect::torchrun if the command line describes the job with torchrun's flags.
  Dialect dialect = Dialect::accelerate;

 private:
  const Entry* strongest(Key key) const;

  std::vector<Entry> entries_;
};

}  // namespace accel::config
