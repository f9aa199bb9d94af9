# What `cmake --install`, CPack and the wheel hold. The prefix can be moved: its parts find one
# another by relative paths, which is also why the folders are fixed and not GNUInstallDirs'.

include(CMakePackageConfigHelpers)

# A wheel's data folder becomes the root of the Python environment.
set(top "")
if(SKBUILD)
  set(top "${SKBUILD_DATA_DIR}/")
endif()
set(staging "${PROJECT_BINARY_DIR}/install")

install(CODE "set(CMAKE_OBJDUMP [[${CMAKE_OBJDUMP}]])
              set(CMAKE_STRIP [[${CMAKE_STRIP}]])
              include([[${CMAKE_CURRENT_LIST_DIR}/AccelInstallSteps.cmake]])")

# _accel_install(TARGET FOLDER RPATH... [EXPORT]), with the libraries that TARGET loads.
function(_accel_install target folder)
  if(NOT TARGET ${target})
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 2 arg EXPORT "" "")
  if(arg_EXPORT)
    set(export EXPORT ${target})
  endif()
  list(JOIN arg_UNPARSED_ARGUMENTS ":" rpath)
  # The build folder has the prefix's layout, so the same RPATH serves it. CMake would otherwise
  # reserve room with empty entries, which the loader takes for the working folder.
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${arg_UNPARSED_ARGUMENTS}"
                        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${target} ${export} DESTINATION "${top}${folder}")
  install(CODE "accel_bundle([[$<TARGET_FILE:${target}>]] [[${top}lib/accel]] [[${staging}]])
                accel_set_rpath([[${top}${folder}/$<TARGET_FILE_NAME:${target}>]] [[${rpath}]])")
endfunction()

# The launcher

_accel_install(accel bin "$ORIGIN/../lib/accel")
_accel_install(accel_menus lib/accel "$ORIGIN")
_accel_install(accel_top lib/accel "$ORIGIN")
# Unlike a RUNPATH, an RPATH also serves the bundled libraries, and outranks LD_LIBRARY_PATH.
foreach(target IN ITEMS accel accel_menus accel_top)
  if(TARGET ${target})
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  endif()
endforeach()

install(DIRECTORY lib/python/accel_launch lib/python/observer lib/python/fork_server
        DESTINATION "${top}share/accel/python"
        PATTERN __pycache__ EXCLUDE)

# The licences of the libraries that are built in.
set(licences "${top}share/accel/licenses")
if(SKBUILD)
  set(licences "${SKBUILD_METADATA_DIR}/licenses")
endif()
get_property(fetched GLOBAL PROPERTY ACCEL_FETCHED)
foreach(entry IN LISTS fetched)
  string(REGEX MATCH "^([^=]+)=(.*)$" entry "${entry}")
  set(name "${CMAKE_MATCH_1}")
  file(GLOB texts LIST_DIRECTORIES false "${CMAKE_MATCH_2}/LICENSE*" "${CMAKE_MATCH_2}/COPYING"
       "${CMAKE_MATCH_2}/asio/LICENSE*" "${CMAKE_MATCH_2}/asio/COPYING")
  if(NOT texts)
    message(FATAL_ERROR "The source of ${name} has no licence text to install.")
  endif()
  install(FILES ${texts} DESTINATION "${licences}/${name}")
endforeach()
if(ACCEL_COMPILER_LICENCES)
  install(FILES ${ACCEL_COMPILER_LICENCES} DESTINATION "${licences}/gcc")
endif()

function(_accel_install_output file)
  install(CODE "accel_install_output([[${top}share/${file}]] [[${staging}]]
                                     [[$<TARGET_FILE:accel>]] ${ARGN})")
endfunction()
if(NOT CMAKE_CROSSCOMPILING)
  _accel_install_output(man/man1/accel.1 man)
  _accel_install_output(bash-completion/completions/accel completion bash)
  _accel_install_output(zsh/site-functions/_accel completion zsh)
  _accel_install_output(fish/vendor_completions.d/accel.fish completion fish)
endif()

if(SKBUILD)
  return()
endif()

# The libraries and their CMake package

set_target_properties(accel_contract PROPERTIES EXPORT_NAME contract)
set_target_properties(accel_os PROPERTIES EXPORT_NAME os)
install(TARGETS accel_contract accel_os EXPORT accel_contract DESTINATION lib INCLUDES DESTINATION include)
install(DIRECTORY lib/contract/include/ DESTINATION include)
install(EXPORT accel_contract NAMESPACE accel:: DESTINATION lib/cmake/accel FILE accelContract.cmake)

if(ACCEL_RUNTIME)
  # LibTorch stays where it is. One that is put into the prefix's lib/ is found first.
  set(torch "${ACCEL_TORCH_PREFIX}/lib")
  foreach(program IN ITEMS accel-check accel-store train)
    _accel_install(${program} bin "$ORIGIN/../lib" "$ORIGIN/../lib/accel" "${torch}")
  endforeach()
  _accel_install(accel_runtime lib "$ORIGIN" "$ORIGIN/accel" "${torch}" EXPORT)
  target_include_directories(accel_runtime INTERFACE $<INSTALL_INTERFACE:include>)
  install(DIRECTORY lib/runtime/include/ DESTINATION include)
  install(EXPORT accel_runtime NAMESPACE accel:: DESTINATION lib/cmake/accel FILE accelRuntime.cmake)
  install(FILES lib/cmake/AccelTorch.cmake DESTINATION lib/cmake/accel)
endif()

configure_file(lib/cmake/accelConfig.cmake.in "${staging}/accelConfig.cmake" @ONLY)
# A program written against a release works with every later one.
write_basic_package_version_file("${staging}/accelConfigVersion.cmake" COMPATIBILITY AnyNewerVersion)
install(FILES "${staging}/accelConfig.cmake" "${staging}/accelConfigVersion.cmake"
        DESTINATION lib/cmake/accel)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME "accel-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
  if(ACCEL_RUNTIME)
    string(APPEND CPACK_PACKAGE_FILE_NAME "-torch${ACCEL_TORCH_VERSION}")
  endif()
  set(CPACK_STRIP_FILES OFF) # Crash stacks need the symbols.
  include(CPack)
endif()
