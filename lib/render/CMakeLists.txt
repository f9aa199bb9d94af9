accel_library(render
  SOURCES env_facts.cpp env_report.cpp hang.cpp report.cpp report_json.cpp status_data.cpp
          status_text.cpp
  PUBLIC accel::job)
