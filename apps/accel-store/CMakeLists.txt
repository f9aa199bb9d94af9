accel_program(accel-store SOURCES main.cpp LINK accel::torch)
