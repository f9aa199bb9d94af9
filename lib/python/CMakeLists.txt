# accel finds its Python files at the same place in the build folder as in an installed prefix.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/share/accel")
file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_BINARY_DIR}/share/accel/python" SYMBOLIC)
