add_subdirectory(os)

accel_library(base
  SOURCES children.cpp events.cpp file_queue.cpp lines.cpp log.cpp network.cpp process_tree.cpp text.cpp
          unix_socket.cpp
  PUBLIC accel::os fmt::fmt accel::asio nlohmann_json::nlohmann_json spdlog::spdlog)

# The rest of the launcher reuses this precompiled header.
target_precompile_headers(accel_base PRIVATE
  <algorithm> <array> <chrono> <deque> <filesystem> <functional> <map> <memory> <optional> <set>
  <string> <variant> <vector> <fmt/format.h> <nlohmann/json.hpp>)
