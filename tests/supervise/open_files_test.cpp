#include "supervise/saves/open_files.hpp"

#include "support/catch.hpp"

namespace accel::supervise {
namespace {

TEST_CASE("the files that a job holds all the time are told from its checkpoints") {
  for (const char* path : {"/logs/last.pt", "/a/epoch=1-log_loss=2.ckpt", "/a/model.pth.tmp",
                           "/a/__0_0.distcp", "/dev/shm/model.safetensors", "/a/checkpoint-7"})
    CHECK(use_of(path, /*streamed=*/true) == FileUse::checkpoint);
  for (const char* path :
       {"/checkpoints/train.log", "/a/log0.txt", "/a/model.pt.lock",
        "/a/events.out.tfevents.17.node.5.0", "/a/run-x1.wandb", "/dev/shm/torch_12_3"})
    CHECK(use_of(path, /*streamed=*/false) == FileUse::log);
  for (const char* path : {"/a/metrics.json", "/a/rank0.txt", "/a/loss.csv", "/a/mlflow.db-wal"})
    CHECK(use_of(path, /*streamed=*/false) == FileUse::records);
  CHECK(use_of("/a/progress", /*streamed=*/true) == FileUse::records);
  for (const char* path : {"/a/pytorch_model.bin", "/a/catalog.pkl", "/a/run7.tar.gz"})
    CHECK(use_of(path, /*streamed=*/true) == FileUse::binary);
  for (const char* path : {"/a/weights", "/logs/.tmpAb3xQ", "/a/history.json"})
    CHECK(use_of(path, /*streamed=*/false) == FileUse::unknown);
}

}  // namespace
}  // namespace accel::supervise
