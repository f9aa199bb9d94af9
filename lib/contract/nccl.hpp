// Checks whether the user has configured NCCL's network interface.
#pragma once

#include <accel/contract.hpp>

namespace accel::contract {

inline constexpr const char* kNcclInterface = "NCCL_SOCKET_IFNAME";

/// True if the environment or one of NCCL's config files sets NCCL_SOCKET_IFNAME. accel must then
/// leave that variable alone, because the variable would override the files.
bool nccl_has_interface(const Variables& variables);

}  // namespace accel::contract
