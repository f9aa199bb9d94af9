// Loads an optional shared library with dlopen.
#pragma once

#include <dlfcn.h>

#include <string>

namespace accel::host {

/// A library that is loaded at run time, because some machines lack it. The library is never
/// unloaded.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_LAZY)) {}

  explicit operator bool() const { return handle_ != nullptr; }

  /// Returns the function `name`, or null if the library has no such function.
  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_, name));
  }

 private:
  void* handle_;
};

}  // namespace accel::host
