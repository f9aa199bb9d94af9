// Times MPI_Allreduce on float32 arrays of the given numbers of bytes. scripts/bench compiles it.

#include <mpi.h>

#include "timing.hpp"

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::vector<double> seconds;
  for (int i = 1; i < argc; ++i) {
    const long bytes = std::stol(argv[i]);
    std::vector<float> data(bytes / sizeof(float));
    const auto all_reduce = [&] {
      MPI_Allreduce(MPI_IN_PLACE, data.data(), data.size(), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    };
    seconds.push_back(bench::seconds_per_call(bench::all_reduce_calls(bytes), all_reduce, [] {}));
  }
  if (rank == 0) bench::report("mpi", seconds);
  MPI_Finalize();
}
