accel_library(render
  SOURCES checkpoints.cpp env_facts.cpp env_report.cpp evidence.cpp findings.cpp hang.cpp hints.cpp
          pace.cpp profile_text.cpp profile_trace.cpp report.cpp report_json.cpp status_data.cpp
          status_text.cpp verdict_text.cpp
  PUBLIC accel::job)
