#pragma once

#include <dlfcn.h>

#include <string>

namespace accel::host {

/// A library that is opened at run time, because machines may lack it. It stays loaded.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_LAZY)) {}

  explicit operator bool() const { return handle_ != nullptr; }

  /// Null if the library has no such function.
  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_, name));
  }

 private:
  void* handle_;
};

}  // namespace accel::host
