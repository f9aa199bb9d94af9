// Lists of hosts, as users write them. Whatever is wrong with one throws an Error that says where.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plan/job.hpp"

namespace accel::plan {

using HostList = std::vector<HostEntry>;

/// Entries such as "a" and "user@b:4".
HostList parse_hosts(const text::Strings& entries, const std::string& where);

/// Lines such as "a slots=4", "b:4" and "c". As for MPI, a host's lines add up.
HostList parse_hostfile(std::string_view text, const std::string& where);
HostList read_hostfile(const config::Cited<text::Strings>& path);

/// The first host of a file that only mpirun need understand. Empty if it has none.
std::string first_host_in(const std::string& path);

/// Applies one of DeepSpeed's filters, such as "a@b:0,2". An empty one keeps all.
HostList filter(const HostList& all, const config::Cited<std::string>& choice, bool excludes);

int count_slots(const HostList& hosts);

}  // namespace accel::plan
