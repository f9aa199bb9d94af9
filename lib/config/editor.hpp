// Edits the settings of a config file without disturbing the rest of the file.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "config/yaml/document.hpp"

namespace accel::config {

/// Changes the settings of a file in memory, and keeps its unknown keys, comments, order and line
/// ends. After each change the text is parsed again, and an Error is thrown if anything but the
/// requested setting changed.
class Editor {
 public:
  /// Throws an Error if the document has syntax errors or is UTF-16. `name` is the file's name, for
  /// messages.
  Editor(Document document, std::string name);

  /// Sets a value from canonical `items`, as `parse_value` returns them. `env` variables are added
  /// to those that the file has. Setting an accel-only key to its default removes the key, because
  /// accelerate rejects a file that has such a key.
  void set(Key setting, const text::Strings& items);
  void unset(Key setting);
  /// Rewrites old keys and values as today's accelerate spells them. Returns a description of each
  /// change.
  text::Strings migrate();

  Config config() const;
  std::string bytes() const;

 private:
  /// What the file means, ignoring its layout: the value of each setting, and the content of all
  /// unknown keys. It is compared before and after an edit, to catch unintended changes.
  using Meaning = std::map<std::string, text::Strings>;

  text::Strings correct_typos(const Setting* only);
  Meaning meaning() const;
  /// Throws an Error unless the edited file now means exactly `wanted`.
  void verify(const Meaning& wanted) const;
  [[noreturn]] void refuse_edit() const;
  void replace_text(const std::string& text);
  void put(Key setting, const text::Strings& items);
  void put_variable(const std::string& item);
  void remove(Key setting);
  const Node& open_block(std::string_view block);
  std::string migrate_top_key();
  std::string migrate_setting();

  Document document_;
  std::string name_;
};

}  // namespace accel::config
