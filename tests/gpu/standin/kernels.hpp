// What becomes of kernels, since no GPU code can run here.
//
// By default a kernel takes its place in its stream and does nothing, so the CPU runs ahead of the
// GPU as it really does, and the numbers are garbage. With STANDIN_COMPUTE=1, torch's CPU operators
// run in place of its kernels. The numbers are then right, but each operator waits for its stream.
#pragma once

namespace standin {

/// Loads cpu_kernels.cpp into torch, once, if STANDIN_COMPUTE asks for that.
void load_cpu_kernels();

}  // namespace standin
