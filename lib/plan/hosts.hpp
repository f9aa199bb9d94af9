// Parses lists of hosts and hostfiles. Every mistake throws an Error that says where the mistake
// is.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plan/job.hpp"

namespace accel::plan {

using HostList = std::vector<HostEntry>;

/// Parses entries such as "a" and "user@b:4". `where` names their source, for messages.
HostList parse_hosts(const text::Strings& entries, const std::string& where);

/// Parses lines such as "a slots=4", "b:4" and "c". As in MPI, the slots of a host with several
/// lines add up.
HostList parse_hostfile(std::string_view text, const std::string& where);
HostList read_hostfile(const config::Cited<text::Strings>& path);

/// Returns the first host of a hostfile for mpirun, without checking the rest of the file. Empty if
/// the file names no host.
std::string first_host_in(const std::string& path);

/// Applies a DeepSpeed inclusion or exclusion filter, such as "a@b:0,2". An empty filter keeps all
/// hosts.
HostList filter(const HostList& all, const config::Cited<std::string>& choice, bool excludes);

int count_slots(const HostList& hosts);

}  // namespace accel::plan
