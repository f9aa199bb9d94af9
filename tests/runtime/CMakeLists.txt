add_subdirectory(shm)

# CTest runs this suite as a single process, and test_suite.py runs it on several ranks.
accel_test(runtime SOURCES checkpoints_test.cpp collectives_test.cpp habits_test.cpp loader_test.cpp
                           resuming_test.cpp sharding_test.cpp training_test.cpp weights_test.cpp
           LINK accel::runtime)
accel_program(runtime_worker SOURCES worker.cpp LINK accel::runtime)
accel_program(observed_worker SOURCES observed_worker.cpp LINK accel::runtime)

# Optimising LibTorch's headers takes longer than these programs ever run.
target_compile_options(runtime_test PRIVATE -O0 -g1)
target_compile_options(runtime_worker PRIVATE -O0 -g1)
target_compile_options(observed_worker PRIVATE -O0 -g1)
target_precompile_headers(runtime_test PRIVATE <torch/torch.h>)
target_precompile_headers(runtime_worker REUSE_FROM runtime_test)
target_precompile_headers(observed_worker REUSE_FROM runtime_test)
# Without cpptrace, a stack shows only exported names.
set_target_properties(runtime_worker observed_worker PROPERTIES ENABLE_EXPORTS ON)
