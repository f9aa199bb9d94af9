#include "supervise/parent.hpp"

#include <unistd.h>

namespace accel::supervise {

void show(const protocol::Report& report) {
  if (!report.restart.goes_on) {
    if (!report.summary.empty()) log::info(text::printable(report.summary));
    for (const analysis::Finding& finding : report.findings)
      log::warn(text::printable(finding.text));
  }
  if (report.text.empty()) return;
  log::error(report.text);
  if (!report.note.empty())
    log::say(report.restart.goes_on ? log::Level::warning : log::Level::info, report.note);
}

bool Parent::is_interactive() const { return isatty(STDERR_FILENO) != 0; }

}  // namespace accel::supervise
