# Link this folder into the build folder as share/accel/python, so that accel finds its Python files
# at the same relative path as in an installed prefix.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/share/accel")
file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_BINARY_DIR}/share/accel/python" SYMBOLIC)
