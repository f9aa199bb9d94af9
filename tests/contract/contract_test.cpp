// Tests what launchers and workers exchange: identity variables, error records and the board.
#include <unistd.h>

#include <accel/board.hpp>
#include <accel/contract.hpp>

#include "support/catch.hpp"

using namespace accel::contract;

TEST_CASE("a worker reads the identity that the launcher wrote") {
  const Identity identity{5, 8, 2, 3, 1, 3, "::1", 29500, "trainer", "job-7", 2, 4};
  CHECK(read_identity(to_variables(identity)) == identity);
}

TEST_CASE("mpirun and srun give an identity too, and a batch script does not") {
  const auto mpi = read_identity({{"OMPI_COMM_WORLD_RANK", "3"},
                                  {"OMPI_COMM_WORLD_SIZE", "4"},
                                  {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                                  {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}});
  CHECK(mpi == Identity{3, 4, 1, 2, 1, 2});
  const auto slurm = read_identity({{"SLURM_PROCID", "2"},
                                    {"SLURM_STEP_NUM_TASKS", "4"},
                                    {"SLURM_STEP_NUM_NODES", "2"},
                                    {"SLURM_LOCALID", "0"}});
  CHECK(slurm == Identity{2, 4, 0, 2, 1, 2});
  CHECK(!read_identity({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}}));
}

TEST_CASE("a step is read in one way, whatever lies on top of it") {
  const auto under = [](Variables more) {
    more.insert({{"SLURM_JOB_ID", "7"},
                 {"SLURM_STEP_ID", "0"},
                 {"SLURM_PROCID", "3"},
                 {"SLURM_STEP_NUM_TASKS", "5"},
                 {"SLURM_STEP_NUM_NODES", "2"},
                 {"SLURM_STEP_TASKS_PER_NODE", "3,2"},
                 {"SLURM_STEP_NODELIST", "gpu[07-08]"},
                 {"SLURM_NODEID", "1"},
                 {"SLURM_LOCALID", "0"}});
    return read_identity(more);
  };
  const Identity plain = under({}).value();
  CHECK(plain == Identity{3, 5, 0, 2, 1, 2, "gpu07", plain.master_port});
  CHECK(plain.master_port >= 20000);
  CHECK(under({{"PMI_RANK", "3"}, {"PMI_SIZE", "5"}}) == plain);
  CHECK(under({{"RANK", "3"}}) == plain);
  CHECK(under({{"RANK", "3"}, {"WORLD_SIZE", "5"}, {"LOCAL_RANK", "0"}}) == plain);
  CHECK(under({{"MASTER_ADDR", "head"}})->master_addr == "head");

  CHECK(!under({{"SLURM_PTY_PORT", "1"}}));
  CHECK(!under({{"SLURM_PTY_PORT", "1"}, {"PMI_RANK", "3"}, {"PMI_SIZE", "5"}}));
  CHECK(under({{"SLURM_PTY_PORT", "1"}, {"SLURM_TASK_PID", std::to_string(getpid())}}) == plain);
  CHECK(!under({{"SLURM_STEP_ID", "4294967290"}}));
  CHECK(!under({{"ACCEL_SLOT", "0"}}));
}

TEST_CASE("a broken identity is an error, never a world of one") {
  CHECK_CONTAINS(error_of([] { read_identity({{"WORLD_SIZE", "2"}}); }), "RANK is not set");
  CHECK_CONTAINS(error_of([] { read_identity({{"WORLD_SIZE", "2"}, {"RANK", "2"}}); }),
                 "RANK is '2'");
  CHECK_CONTAINS(error_of([] { read_identity({{"WORLD_SIZE", "two"}}); }), "WORLD_SIZE is 'two'");
}

TEST_CASE("error records") {
  const auto record = parse_error_record(to_json({.message = "bad", .stack = "here", .rank = 3}));
  REQUIRE(record);
  CHECK((record->message == "bad" && record->stack == "here" && record->rank == 3 && !record->pid));
  CHECK(!parse_error_record(R"({"message": {"mess)"));
  CHECK(!parse_error_record(R"({"message": 3})"));
}

TEST_CASE("both sides see one board") {
  Board supervisor = Board::create(2);
  auto worker = Board::open(supervisor.path());
  REQUIRE(worker);
  worker->post_step(1, 41);
  worker->enter_collective(1, "all_reduce");
  worker->enter_collective(2, "beyond the board");
  CHECK(supervisor.progress(0).beats == 0);
  CHECK(supervisor.progress(1).step == 41);
  CHECK(supervisor.progress(1).collective == "all_reduce");
  worker->leave_collective(1);
  CHECK(supervisor.progress(1).collective.empty());
  CHECK(supervisor.progress(1).collectives == 1);

  supervisor.set_stop_reason(StopReason::requested);
  CHECK(worker->stop_reason() == StopReason::requested);
  CHECK(!Board::open("/dev/null"));
}
