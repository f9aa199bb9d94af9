// From a file's tree to settings.
#pragma once

#include <string>

#include "config/config.hpp"
#include "config/document.hpp"

namespace accel::config {

struct Reading {
  Config config;  ///< With its wrong values, which are errors only if nothing replaces them.
  text::Strings warnings;
  text::Strings errors;
};

/// `name` is the file's, for origins and messages. Under `strict` an unknown key is an error.
Reading read_document(const Document& document, const std::string& name, bool strict = false);

}  // namespace accel::config
