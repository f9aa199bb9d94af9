accel_program(misbehave SOURCES misbehave.cpp LINK accel::contract)
