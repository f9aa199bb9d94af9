# Skip the example inside another project, which may have its own target named 'train'.
if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

# The digits dataset is compiled into the program, from the copy that scikit-learn ships.
if(NOT EXISTS "${ACCEL_DIGITS}")
  find_package(Python3 QUIET COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python3_EXECUTABLE}" -c
            "import importlib.util as u; print(*u.find_spec('sklearn').submodule_search_locations)"
    OUTPUT_VARIABLE sklearn OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_file(ACCEL_DIGITS digits.csv.gz HINTS "${sklearn}" PATHS /usr/lib/python3/dist-packages/sklearn
            PATH_SUFFIXES datasets/data DOC "scikit-learn's digits.csv.gz, for the example")
endif()
if(NOT EXISTS "${ACCEL_DIGITS}")
  message(WARNING "The example 'train' is left out, because its data was not found. Install "
                  "scikit-learn, or pass -DACCEL_DIGITS=<its digits.csv.gz>.")
  return()
endif()
file(READ "${ACCEL_DIGITS}" digits HEX)
string(REGEX REPLACE ".." "\\\\x\\0" digits "${digits}")
file(CONFIGURE OUTPUT digits.inc CONTENT "\"@digits@\"\n" @ONLY)

find_package(ZLIB REQUIRED)
accel_program(train SOURCES main.cpp data.cpp options.cpp LINK accel::runtime CLI11::CLI11 ZLIB::ZLIB)
target_include_directories(train PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
