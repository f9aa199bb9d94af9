accel_test(config SOURCES editor_test.cpp property_test.cpp reader_test.cpp LINK accel::config)
accel_program(settings_page SOURCES settings_page.cpp LINK accel::config)

# The reader is compiled again into the fuzzer, so that libFuzzer sees its branches.
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  get_target_property(reader_sources accel_config SOURCES)
  list(TRANSFORM reader_sources PREPEND "${PROJECT_SOURCE_DIR}/lib/config/")
  add_executable(config_fuzzer EXCLUDE_FROM_ALL fuzzer.cpp ${reader_sources})
  target_link_libraries(config_fuzzer PRIVATE accel::base yaml-cpp::yaml-cpp)
  target_compile_definitions(config_fuzzer PRIVATE _GLIBCXX_ASSERTIONS)
  target_compile_options(config_fuzzer PRIVATE -g -fsanitize=fuzzer,address,undefined
                         -fno-sanitize-recover=all)
  target_link_options(config_fuzzer PRIVATE -fsanitize=fuzzer,address,undefined)
endif()
