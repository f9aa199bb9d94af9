#pragma once

#include <accel/contract.hpp>

namespace accel::contract {

inline constexpr const char* kNcclInterface = "NCCL_SOCKET_IFNAME";

/// Whether a variable or one of NCCL's config files chooses its interface. A variable that accel
/// sets would overrule those files.
bool nccl_has_interface(const Variables& variables);

}  // namespace accel::contract
