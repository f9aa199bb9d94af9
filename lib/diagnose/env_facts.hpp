// The parts of the `accel env` report. A fact that is not known is null.
#pragma once

#include <string>

#include <nlohmann/json_fwd.hpp>

#include "diagnose/env_report.hpp"

namespace accel::diagnose {

using Facts = nlohmann::ordered_json;

Facts build_facts(const Build& build, const host::Host& host);
Facts system_facts(const host::Host& host);
Facts gpu_facts(const host::Host& host);
/// `asked` is the `python` setting.
Facts python_facts(const host::Host& host, const std::string& asked, double timeout);
Facts scheduler_facts(const host::Host& host);
Facts variable_facts(const Environment& environment);
Facts config_facts(const config::Loaded& loaded);

/// All the parts, by name, for a person to read.
std::string as_markdown(const Facts& report);

/// The settings of `config_facts` in aligned columns: those that were given, and the common ones.
std::string settings_table(const Facts& config);

}  // namespace accel::diagnose
