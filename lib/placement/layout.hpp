// Which launchers to start, where and by what command.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/host.hpp"
#include "placement/request.hpp"

namespace accel::placement {

enum class Engine {
  ssh,      ///< A command for each host.
  mpirun,   ///< One command for all.
  by_hand,  ///< The user starts each machine, and a hostfile only says what this one runs.
};

struct Launcher {
  std::string host;
  text::Strings argv;  ///< The first is a name to look up on PATH, or a path.
  Request request;
};

struct Layout {
  Engine engine = Engine::ssh;
  std::vector<Launcher> launchers;
};

/// None if the request's settings name no hosts. Reads the hostfile, and throws an Error for
/// anything that is wrong with it or with the settings.
std::optional<Layout> lay_out(const Request& request, const host::Host& host,
                              text::Strings& warnings);

/// The launcher's command, ready to start. Throws if its program is not installed.
Command command_of(const Launcher& launcher, const host::Host& host);

/// What a host's agent knows of the network.
struct Whereabouts {
  int free_port = 0;
  /// The two ends of its ssh connection. Empty for this machine, which needs none.
  std::string client_address;
  std::string server_address;
};

/// Gives the launchers of an ssh layout the address and port to meet at, unless the user did.
void choose_meeting_place(Layout& layout, const std::vector<Whereabouts>& hosts);

}  // namespace accel::placement
