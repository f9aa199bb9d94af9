// The rows of the settings table that describe the job, its machines, its supervision and its
// output.
#pragma once

#include "config/row.hpp"

namespace accel::config {

constexpr void add_core_settings(Table& table) {
  using enum Type;
  constexpr auto kForTorchrun = "This torchrun flag is accepted for compatibility";
  // clang-format off
  table.add(Section::command, {
    Row("config_file", path, "Read the settings from this config file").common(),
    Row("module", toggle, "Run the program as a Python module, as 'python -m' does").aliases("m")
        .common(),
    Row("no_python", toggle, "Run the program without Python, even if its name ends in .py"),
    Row("run_path", toggle, "Run the program as a Python script, whatever its name"),
    Row("dry_run", toggle, "Print each rank's command and variables, and start nothing").common(),
    Row("resume", text, "Continue from the newest checkpoint of the job with this id"),
    Row("json", toggle, "Print the result as JSON").common(),
    Row("rank", integer, "Choose this rank"),
    Row("ranks", indices, "Profile only these ranks, such as 0,3").aliases("rank"),
    Row("seconds", number, "Profile the job for this many seconds").in_seconds().to(300)
        .default_value("5"),
    Row("output", path, "Write the trace to this file"),
    Row("quiet", toggle, "Print only accel's warnings and errors").aliases("q").common(),
    Row("verbose", toggle, "Print each step that accel takes, with its time"),
    Row("strict", toggle, "Treat an unknown key in the config file as an error"),
    Row("force", toggle, "Replace the file if it already exists"),
    Row("worker", choice,
        "Choose what to test: accel's C++ runtime (native), or your Python and torch (python)")
        .choices("native|python"),
    Row("check_timeout", number, "Fail a check that takes longer than this many seconds")
        .in_seconds().default_value("60"),
    Row("probe_timeout", number,
        "Skip a part of the report that takes longer than this many seconds")
        .in_seconds().default_value("5"),
    Row("print_completion", text, kForTorchrun).ignored("use 'accel completion SHELL'"),
  });

  table.add(Section::job, {
    Row("compute_environment", choice,
        "Say where the job runs. accel does not launch jobs on SageMaker")
        .choices("LOCAL_MACHINE|AMAZON_SAGEMAKER").default_value("LOCAL_MACHINE").no_flag(),
    Row("distributed_type", choice,
        "Choose the kind of device, or the training engine, that the job uses")
        .choices("NO|MULTI_CPU|MULTI_GPU|FSDP|DEEPSPEED|MEGATRON_LM|XLA|MULTI_XPU|MULTI_NPU|"
                 "MULTI_HPU|MULTI_MLU|MULTI_MUSA|MULTI_SDAA|MULTI_NEURON|DATA_PARALLEL|MODEL_PARALLEL")
        .synonyms("TPU=XLA|MPS=NO|TP=MULTI_GPU").ask("How should the job run?"),
    Row("use_cpu", toggle, "Run on the CPU, even if the machine has GPUs").default_value("false")
        .no_flag(),
    Row("num_processes", integer,
        "Start N ranks in total, over all machines. 'gpu' starts one for each GPU").from(1)
        .to(kMostRanks).choices("auto|cpu|gpu|xpu").common()
        .ask("How many processes, over all machines?"),
    Row("nproc_per_node", integer, "Start N ranks on this machine. 'gpu' starts one for each GPU")
        .from(1).to(kMostRanks).choices("auto|cpu|gpu|xpu").common().accel_only(),
    Row("gpu_ids", devices, "Use only these GPUs, such as 0,1").default_value("all").common()
        .ask("Which GPUs?"),
    Row("mixed_precision", choice, "Have accelerate train in this precision")
        .choices("no|fp16|bf16|fp8").default_value("no").variable("ACCELERATE_MIXED_PRECISION")
        .common().ask("Mixed precision?"),
    Row("num_cpu_threads_per_process", integer, "Set OMP_NUM_THREADS to this number in each rank")
        .from(1).accel_only(),
    Row("oversubscribe", toggle, "Allow more ranks than GPUs, so that ranks share a GPU")
        .default_value("false").accel_only(),
    Row("virtual_local_rank", toggle,
        "Show each rank only its own GPU, as cuda:0, and set LOCAL_RANK to 0")
        .default_value("false").accel_only(),
    Row("enable_cpu_affinity", toggle,
        "Pin each rank to the CPU cores near its GPU. On the CPU, give each rank its own cores")
        .default_value("false"),
    Row("numa_binding", choice,
        "Pin each rank to this group of the CPU cores near its GPU, as torchrun does")
        .choices("node|socket|exclusive|core-complex").accel_only(),
    Row("python", path, "Run scripts and modules with this Python interpreter").accel_only(),
    Row("preload", toggle, "Start and restart faster by importing once for all ranks")
        .default_value("false").common().accel_only()
        .ask("Preload Python's imports, to start and restart faster?"),
    Row("preload_modules", names,
        "Preload these modules as well as the script's own imports. This turns on --preload")
        .accel_only(),
    Row("env", variables,
        "Set NAME=VALUE in every rank. NAME alone sends this machine's value to the other hosts")
        .common().accel_only(),
    Row("debug", toggle,
        "Have accelerate and the C++ runtime check that all ranks enter matching collectives")
        .default_value("false").common(),
    Row("role", text, "Set ROLE_NAME to this name in each rank").default_value("default")
        .accel_only(),
  });

  table.add(Section::machines, {
    Row("num_machines", integer, "Run on N machines, or on a range MIN:MAX").from(1).to(kMostRanks)
        .default_value("1").aliases("nnodes").common().ask("How many machines?"),
    Row("min_machines", integer,
        "Make the job elastic: let machines join and leave, as long as this many remain").from(1)
        .to(kMostRanks).accel_only(),
    Row("machine_rank", integer, "Run as machine N of the job, counting from 0").to(kMostRanks)
        .default_value("0").aliases("node_rank").common()
        .ask("Which machine is this, counting from 0?"),
    Row("main_process_ip", address, "Connect to machine 0 at this address")
        .aliases("master_addr").common().ask("The address of machine 0?"),
    Row("main_process_port", integer,
        "Use port N on machine 0 (default: 29500; 0 picks a free port)").to(65535)
        .aliases("master_port").common().ask("The port on machine 0?"),
    Row("hosts", names, "Start the job through ssh on these hosts, such as a,b").common()
        .accel_only(),
    Row("hostfile", path, "Start the job through ssh on this file's 'HOST slots=N' lines").common()
        .accel_only(),
    Row("rdzv_backend", choice,
        "Choose how machines are numbered: static uses --machine_rank, and c10d assigns the "
        "numbers").choices("static|c10d").default_value("static"),
    Row("rdzv_endpoint", text,
        "Hold the rendezvous at this HOST or HOST:PORT, which is one of the job's machines")
        .accel_only(),
    Row("rdzv_id", text,
        "Name the job, so that only launchers with the same name can join it. Spare machines may "
        "then have different arguments").accel_only(),
    Row("rdzv_timeout", number, "Wait up to this many seconds for the other machines to join")
        .in_seconds().default_value("900").accel_only(),
    Row("rdzv_conf", text, "Set torchrun's rendezvous options, as KEY=VALUE,KEY=VALUE")
        .accel_only(),
    Row("heartbeat_timeout", number,
        "Count a machine as lost after this many seconds without a heartbeat")
        .in_seconds().default_value("30").accel_only(),
    Row("local_addr", address, "Tell the other machines to reach this machine at this address")
        .accel_only(),
    Row("standalone", toggle,
        "Run on this machine alone, on a free port, whatever the config file or the scheduler "
        "says").default_value("false").accel_only(),
    Row("same_network", toggle, "This accelerate setting is accepted for compatibility")
        .default_value("false").ignored("the rendezvous works the same way on any network"),
  });

  table.add(Section::supervision, {
    Row("max_restarts", integer, "Restart a failed or hung job up to N times").default_value("0")
        .common().accel_only(),
    Row("autosave", number,
        "Save and resume Trainer and Lightning jobs. A number also saves every N seconds, and off "
        "leaves saving and resuming to the script").choices("auto|off").in_seconds()
        .synonyms("false=off|no=off|0=off|true=auto|on=auto|yes=auto").default_value("auto")
        .variable("ACCEL_AUTOSAVE").accel_only(),
    Row("hang_timeout", number, "Stop the job after N seconds without progress")
        .in_seconds().common().accel_only(),
    Row("hang_warning", number,
        "Warn, and show what each rank is doing, after this many seconds without progress. 0 "
        "turns the warning off").in_seconds().default_value("120").accel_only(),
    Row("checks", choice,
        "Look for training that is silently wrong, such as replicas that differ or NaN weights. "
        "warn reports it, stop also fails the job, and off checks nothing")
        .choices("warn|stop|off").synonyms("false=off|no=off").default_value("warn")
        .variable("ACCEL_CHECKS").accel_only(),
    Row("shutdown_timeout", number, "Give a stopping rank N seconds to save and exit")
        .in_seconds().default_value("30").common().accel_only(),
    Row("failure_grace", number,
        "Let the other ranks run for this many seconds after a rank fails, so that they can "
        "start a save").in_seconds().default_value("0").accel_only(),
    Row("health_check", text,
        "Run this shell command on each machine before each attempt. A machine takes part only "
        "if the command succeeds").accel_only(),
    Row("on_failure", text,
        "Run this shell command once after each failed attempt. $ACCEL_REPORT holds the path of "
        "the JSON report").accel_only(),
    Row("hook_timeout", number,
        "Give the --health_check and --on_failure commands this many seconds to finish")
        .in_seconds().default_value("60").accel_only(),
    Row("signals_to_handle", names,
        "Stop the job on SIGUSR1 or SIGUSR2 if this list names them. SIGINT, SIGTERM, SIGHUP and "
        "SIGQUIT always stop the job").accel_only(),
    Row("monitor_interval", number, kForTorchrun).in_seconds().accel_only()
        .ignored("accel notices at once when a rank exits"),
    Row("start_method", choice, kForTorchrun).choices("spawn|fork|forkserver").accel_only()
        .ignored("each rank is a new process, or is forked if you pass --preload"),
    Row("event_log_handler", text, kForTorchrun).accel_only()
        .ignored("use --log_dir, which saves the report as JSON"),
  });

  table.add(Section::output, {
    Row("log_dir", path, "Save each rank's output and the report under this directory").common()
        .accel_only(),
    Row("prefix", toggle, "Put [RANK] before each line of output").default_value("false").common()
        .accel_only(),
    Row("tee", streams,
        "Write these streams to log files, and also show them with a prefix: 1 is stdout, 2 is "
        "stderr, 3 is both").aliases("t").accel_only(),
    Row("redirects", streams,
        "Write these streams to log files instead of showing them: 1 is stdout, 2 is stderr, 3 "
        "is both").aliases("r").accel_only(),
    Row("local_ranks_filter", indices, "Show the output of only these local ranks, such as 0,1")
        .accel_only(),
    Row("log_line_prefix_template", text,
        "Build the prefix of output lines from this template, which may use ${rank}, "
        "${local_rank}, ${role_name} and ${hostname}").accel_only(),
    Row("duplicate_stdout_filters", text,
        "Copy the stdout lines that contain any of these comma-separated words to "
        "filtered_stdout.log").accel_only(),
    Row("duplicate_stderr_filters", text,
        "Copy the stderr lines that contain any of these comma-separated words to "
        "filtered_stderr.log").accel_only(),
    Row("stdin_rank", integer, "Give accel's standard input to this rank, for input()")
        .choices("none").default_value("0").accel_only(),
    Row("logs_specs", text, kForTorchrun).accel_only().ignored("accel loads no Python plug-ins"),
  });

  table.add(Section::mpi, {
    Row("mpirun_hostfile", path, "Start the job through mpirun, on the hosts that this file lists"),
    Row("mpirun_ccl", text,
        "This setting of older accelerate versions is accepted for compatibility")
        .ignored("CPU ranks use Gloo"),
  });

  constexpr auto kTpuPods = "This setting for TPU pods is accepted so that accelerate's files load";
  constexpr auto kNoPods = "accel does not start TPU pods";
  table.add(Section::tpu, {
    Row("main_training_function", text, "Run this function of the script in each XLA process")
        .default_value("main").ask("Which function of the script should each process run?"),
    Row("downcast_bf16", toggle,
        "Store float64 tensors as fp32 instead of bf16, when training in bf16 on XLA")
        .default_value("false").ask("Keep doubles as fp32 under bf16?"),
    Row("tpu_use_cluster", toggle,
        "Ask for a TPU pod. accel does not start pods, and refuses the job").default_value("false")
        .aliases("tpu_cluster").old_keys("tpu_cluster"),
    Row("tpu_use_sudo", toggle, kTpuPods).default_value("false").ignored(kNoPods),
    Row("tpu_vm", list, kTpuPods).aliases("vm").ignored(kNoPods),
    Row("tpu_env", list, kTpuPods).no_flag(),
    Row("tpu_name", text, kTpuPods).no_flag(),
    Row("tpu_zone", text, kTpuPods).no_flag(),
    Row("command_file", path, kTpuPods).no_flag(),
    Row("commands", list, kTpuPods).old_keys("command").no_flag(),
  });

  constexpr auto kSageMaker = "This SageMaker setting is accepted so that accelerate's files load";
  for (const char* key : {"ec2_instance_type", "iam_role_name", "image_uri", "profile", "region",
                          "base_job_name", "transformers_version", "py_version",
                          "sagemaker_inputs_file", "sagemaker_metrics_file"}) {
    table.add(Section::sagemaker, {Row(key, text, kSageMaker).no_flag()});
  }
  table.add(Section::sagemaker, {
    Row("pytorch_version", text, kSageMaker).old_keys("pytroch_version").no_flag(),
    Row("additional_args", list, kSageMaker).no_flag(),
    Row("aws_access_key_id", text, kSageMaker).accel_only(),
    Row("aws_secret_access_key", text, kSageMaker).accel_only(),
  });
  // clang-format on
}

}  // namespace accel::config
