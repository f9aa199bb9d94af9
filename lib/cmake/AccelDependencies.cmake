# The launcher's third-party libraries. The oldest versions are Debian 12's.

find_package(Threads REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(spdlog 1.10 REQUIRED)
find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

find_path(ACCEL_ASIO_INCLUDE_DIR asio.hpp REQUIRED)
add_library(accel::asio INTERFACE IMPORTED)
target_include_directories(accel::asio INTERFACE "${ACCEL_ASIO_INCLUDE_DIR}")
target_link_libraries(accel::asio INTERFACE Threads::Threads)

# conda puts GNU libiconv's header in front of the C library's, and that one needs its own library.
find_library(ACCEL_ICONV_LIBRARY iconv)
add_library(accel::iconv INTERFACE IMPORTED)
if(ACCEL_ICONV_LIBRARY)
  target_link_libraries(accel::iconv INTERFACE "${ACCEL_ICONV_LIBRARY}")
endif()
