target_sources(accel_diagnose PRIVATE env_facts.cpp env_markdown.cpp env_report.cpp)
