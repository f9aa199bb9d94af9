// Data-parallel training for LibTorch. Start with accel::Accelerator.
#pragma once

#include <accel/accelerator.hpp>
#include <accel/checkpoints.hpp>
#include <accel/data_parallel.hpp>
#include <accel/launch.hpp>
#include <accel/loader.hpp>
#include <accel/metrics_log.hpp>
#include <accel/precision.hpp>
#include <accel/schedule.hpp>
#include <accel/state.hpp>
#include <accel/trainer.hpp>
