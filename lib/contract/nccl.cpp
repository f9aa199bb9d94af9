#include "contract/nccl.hpp"

#include "base/os/fd.hpp"
#include "base/os/process.hpp"

namespace accel::contract {

bool nccl_has_interface(const Variables& variables) {
  const auto is_set_in = [](const std::string& path) {
    const std::string lines = "\n" + read_file(path).value_or("");
    return lines.find(std::string("\n") + kNcclInterface + "=") != lines.npos;
  };
  const std::string own = lookup(variables, "NCCL_CONF_FILE")
                              .value_or(lookup(variables, "HOME").value_or("") + "/.nccl.conf");
  return lookup(variables, kNcclInterface) || is_set_in(own) || is_set_in("/etc/nccl.conf");
}

}  // namespace accel::contract
