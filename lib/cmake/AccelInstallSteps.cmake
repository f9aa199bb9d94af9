# Functions that run during `cmake --install`. A relative path is one under the prefix.

cmake_policy(VERSION 3.25...4.3)

# Installs into `folder` the shared libraries that `binary` loads, apart from LibTorch and those that
# every Linux has. They become plain files under their sonames, since a wheel cannot hold links.
function(accel_bundle binary folder staging)
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "${binary}"
       RESOLVED_DEPENDENCIES_VAR libraries CONFLICTING_DEPENDENCIES_PREFIX found_twice
       PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|util|pthread)\\.so" "^lib(accel_|torch|c10)"
       POST_EXCLUDE_REGEXES "^(/usr)?/lib.*/lib(stdc\\+\\+|gcc_s|z)\\.so")
  foreach(name IN LISTS found_twice_FILENAMES)
    list(GET found_twice_${name} 0 first)
    list(APPEND libraries "${first}")
  endforeach()
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    if(NOT "${folder}/${name}" IN_LIST CMAKE_INSTALL_MANIFEST_FILES)
      file(MAKE_DIRECTORY "${staging}")
      execute_process(COMMAND "${CMAKE_STRIP}" --strip-debug -o "${staging}/${name}" "${library}"
                      COMMAND_ERROR_IS_FATAL ANY)
      file(INSTALL "${staging}/${name}" DESTINATION "${folder}")
      file(REMOVE "${staging}/${name}")
    endif()
  endforeach()
  return(PROPAGATE CMAKE_INSTALL_MANIFEST_FILES)
endfunction()

# Leaves out the build's library folders, also the one that conda's compilers add by themselves.
function(accel_set_rpath binary rpath)
  cmake_path(ABSOLUTE_PATH binary BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  file(RPATH_SET FILE "$ENV{DESTDIR}${binary}" NEW_RPATH "${rpath}")
endfunction()

# Installs as `file` what the command in the remaining arguments prints.
function(accel_install_output file staging)
  cmake_path(ABSOLUTE_PATH file BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  cmake_path(GET file FILENAME name)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY "${staging}")
  execute_process(COMMAND ${ARGN} OUTPUT_FILE "${staging}/${name}" COMMAND_ERROR_IS_FATAL ANY)
  file(INSTALL "${staging}/${name}" DESTINATION "${folder}")
  file(REMOVE "${staging}/${name}")
  return(PROPAGATE CMAKE_INSTALL_MANIFEST_FILES)
endfunction()
