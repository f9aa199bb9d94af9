#include "protocol/shared/observer.hpp"

#include <array>

#include <nlohmann/json.hpp>

#include "contract/json.hpp"

namespace accel::protocol {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Frame, file, line, function, code)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Thread, name, stack)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Collective, number, kind, shapes, stack)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ProcessGroup, name, members, entered, pending,
                                                passed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Hello, slot, role)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Joining, rank, world_size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Pulse, progress, waiting, still, prompting,
                                                timed_out)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Importing, active)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Sample, collectives, call, at)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Exception, type, message, stack)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Snapshot, threads, groups, brief, chain,
                                                waits_for_gpu)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Ending, code, exit, chain, members, groups, threads)

namespace {

/// In the order of Fact's alternatives.
constexpr std::array kFactNames{"hello",  "joining", "pulse",    "snapshot",
                                "ending", "sample",  "importing"};

template <std::size_t Index = 0>
std::optional<Fact> read_fact(const nlohmann::json& line) {
  if constexpr (Index == kFactNames.size()) {
    return std::nullopt;
  } else {
    if (!line.contains(kFactNames[Index])) return read_fact<Index + 1>(line);
    return line[kFactNames[Index]].template get<std::variant_alternative_t<Index, Fact>>();
  }
}

}  // namespace

std::string to_line(const Fact& fact) {
  nlohmann::json line;
  std::visit([&](const auto& body) { line[kFactNames[fact.index()]] = body; }, fact);
  return line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

std::optional<Fact> parse_fact(std::string_view line) try {
  return read_fact(contract::parse_json(line));
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

}  // namespace accel::protocol
