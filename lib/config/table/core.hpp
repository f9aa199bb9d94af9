// The rows of the settings table that describe the job, its machines, its supervision and its
// output.
#pragma once

#include "config/row.hpp"

namespace accel::config {

constexpr void add_core_settings(Table& table) {
  using enum Type;
  // clang-format off
  table.add(Section::command, {
    Row("config_file", path, "The config file to use").common(),
    Row("module", toggle, "Run the program as a Python module").aliases("m").common(),
    Row("no_python", toggle, "Execute the program, even if its name ends in .py"),
    Row("run_path", toggle, "Run the program as a Python script, whatever its name"),
    Row("dry_run", toggle, "Print the plan and start nothing").common(),
    Row("json", toggle, "Print JSON").common(),
    Row("rank", integer, "Show only this rank"),
    Row("quiet", toggle, "Leave out the line that says what runs").aliases("q").common(),
    Row("verbose", toggle, "Show a timed trace of accel's own steps"),
    Row("strict", toggle, "Treat an unknown key in the config file as an error"),
    Row("force", toggle, "Replace a file that exists"),
    Row("worker", choice, "Check accel's own runtime, or your Python and torch").choices("native|python"),
    Row("check_timeout", number, "Seconds that each check may take").default_value("60"),
    Row("probe_timeout", number, "Seconds that the report waits for each of its parts").default_value("5"),
    Row("print_completion", text, "Accepted for torchrun").ignored("use 'accel completion SHELL'"),
  });

  table.add(Section::job, {
    Row("compute_environment", choice, "Where the job runs")
        .choices("LOCAL_MACHINE|AMAZON_SAGEMAKER").default_value("LOCAL_MACHINE").no_flag(),
    Row("distributed_type", choice, "The kind of device or training engine")
        .choices("NO|MULTI_CPU|MULTI_GPU|FSDP|DEEPSPEED|MEGATRON_LM|XLA|MULTI_XPU|MULTI_NPU|"
                 "MULTI_HPU|MULTI_MLU|MULTI_MUSA|MULTI_SDAA|MULTI_NEURON|DATA_PARALLEL|MODEL_PARALLEL")
        .synonyms("TPU=XLA|MPS=NO|TP=MULTI_GPU").ask("How should the job run?"),
    Row("use_cpu", toggle, "Run on the CPU, even where there are GPUs").default_value("false").no_flag(),
    Row("num_processes", integer, "Ranks in total, over all machines; or on each, one for each GPU or core")
        .from(1).to(kMostRanks).choices("auto|cpu|gpu|xpu").common().ask("How many processes, over all machines?"),
    Row("nproc_per_node", integer, "Ranks on this machine, or one for each GPU or core")
        .from(1).to(kMostRanks).choices("auto|cpu|gpu|xpu").common().accel_only(),
    Row("gpu_ids", devices, "The GPUs to use, such as 0,1").default_value("all").common().ask("Which GPUs?"),
    Row("mixed_precision", choice, "The precision to train in").choices("no|fp16|bf16|fp8")
        .default_value("no").variable("ACCELERATE_MIXED_PRECISION").common().ask("Mixed precision?"),
    Row("num_cpu_threads_per_process", integer, "OMP_NUM_THREADS of each rank").from(1).accel_only(),
    Row("oversubscribe", toggle, "Allow more ranks than GPUs").default_value("false").accel_only(),
    Row("virtual_local_rank", toggle, "Show each rank only its own GPU, as device 0").default_value("false").accel_only(),
    Row("enable_cpu_affinity", toggle, "Pin each rank to the cores near its GPU").default_value("false"),
    Row("numa_binding", choice, "Which of the cores near its GPU each rank is pinned to")
        .choices("node|socket|exclusive|core-complex").accel_only(),
    Row("python", path, "The Python that runs scripts and modules").accel_only(),
    Row("preload", toggle, "Import torch and the script's packages once, and fork the ranks from that")
        .default_value("false").common().accel_only().ask("Preload Python's imports, to start and restart sooner?"),
    Row("preload_modules", names, "More modules to import once; implies preload").accel_only(),
    Row("env", variables, "Set NAME=VALUE for the ranks, or forward NAME to other hosts").common().accel_only(),
    Row("debug", toggle, "Have accelerate and the C++ runtime check that ranks agree on each collective")
        .default_value("false").common(),
    Row("role", text, "The ranks' ROLE_NAME").default_value("default").accel_only(),
  });

  table.add(Section::machines, {
    Row("num_machines", integer, "How many machines take part; the flag also takes MIN:MAX")
        .from(1).to(kMostRanks).default_value("1").aliases("nnodes").common().ask("How many machines?"),
    Row("min_machines", integer, "Run on as few as this many, and let machines come and go")
        .from(1).to(kMostRanks).accel_only(),
    Row("machine_rank", integer, "This machine's number, from 0")
        .to(kMostRanks).default_value("0").aliases("node_rank").common().ask("Which machine is this, from 0?"),
    Row("main_process_ip", address, "The address of machine 0")
        .aliases("master_addr").common().ask("The address of machine 0?"),
    Row("main_process_port", integer, "The port on machine 0, by default 29500; 0 takes a free one")
        .to(65535).aliases("master_port").common().ask("The port on machine 0?"),
    Row("hosts", names, "Start the job on these hosts through ssh").common().accel_only(),
    Row("hostfile", path, "The same from a file of 'host slots=N' lines").common().accel_only(),
    Row("rdzv_backend", choice, "static takes each machine's rank from its settings; c10d hands ranks out")
        .choices("static|c10d").default_value("static"),
    Row("rdzv_endpoint", text, "HOST[:PORT] of the rendezvous endpoint").accel_only(),
    Row("rdzv_id", text, "A name that keeps this job apart from others, and lets its spares have their own arguments").accel_only(),
    Row("rdzv_timeout", number, "Seconds to wait for the other machines").default_value("900").accel_only(),
    Row("rdzv_conf", text, "torchrun's KEY=VALUE,... list of rendezvous options").accel_only(),
    Row("heartbeat_timeout", number, "Seconds of silence after which a machine counts as lost")
        .default_value("30").accel_only(),
    Row("local_addr", address, "The address at which other machines reach this one").accel_only(),
    Row("standalone", toggle, "One machine on a free port, whatever else is configured").default_value("false").accel_only(),
    Row("same_network", toggle, "Accepted for accelerate").default_value("false")
        .ignored("the rendezvous works the same way on any network"),
  });

  table.add(Section::supervision, {
    Row("max_restarts", integer, "How often to start a failed job again").default_value("0").common().accel_only(),
    Row("hang_timeout", number, "Stop the job after this many seconds without progress").common().accel_only(),
    Row("hang_warning", number, "Explain where the ranks stand after this many seconds without progress; 0 never does")
        .default_value("120").accel_only(),
    Row("checks", choice, "Fail a job whose framework takes each rank for the whole job; warn and stop both do, and off allows it")
        .choices("warn|stop|off").synonyms("false=off|no=off").default_value("warn").variable("ACCEL_CHECKS").accel_only(),
    Row("shutdown_timeout", number, "Seconds that a process gets to finish a save and exit").default_value("30").common().accel_only(),
    Row("failure_grace", number, "Seconds for which the other ranks run on after a failure, to begin a save")
        .default_value("0").accel_only(),
    Row("health_check", text, "A shell command that must succeed before a machine joins an attempt").accel_only(),
    Row("on_failure", text, "A shell command to run once after each failed attempt; it gets ACCEL_REPORT").accel_only(),
    Row("hook_timeout", number, "Seconds that health_check and on_failure may take").default_value("60").accel_only(),
    Row("signals_to_handle", names, "Signals that stop the job; add SIGUSR1 or SIGUSR2 to stop on them").accel_only(),
    Row("monitor_interval", number, "Accepted for torchrun").accel_only().ignored("accel learns of exits at once"),
    Row("start_method", choice, "Accepted for torchrun").choices("spawn|fork|forkserver").accel_only()
        .ignored("ranks are executed afresh, or forked under --preload"),
    Row("event_log_handler", text, "Accepted for torchrun").accel_only()
        .ignored("--log_dir keeps the report as JSON"),
  });

  table.add(Section::output, {
    Row("log_dir", path, "Keep each rank's output, and the report, under this folder").common().accel_only(),
    Row("prefix", toggle, "Put [RANK] before each line").default_value("false").common().accel_only(),
    Row("tee", streams, "Log these streams and show them with a prefix: 1 stdout, 2 stderr, 3 both")
        .aliases("t").accel_only(),
    Row("redirects", streams, "Log these streams and do not show them").aliases("r").accel_only(),
    Row("local_ranks_filter", indices, "Show the output of these local ranks only").accel_only(),
    Row("log_line_prefix_template", text, "The prefix, from ${rank}, ${local_rank}, ${role_name} and ${hostname}").accel_only(),
    Row("duplicate_stdout_filters", text, "Also log the stdout lines that hold any of these comma-separated words").accel_only(),
    Row("duplicate_stderr_filters", text, "The same for stderr").accel_only(),
    Row("stdin_rank", integer, "The rank that gets accel's standard input").choices("none").default_value("0").accel_only(),
    Row("logs_specs", text, "Accepted for torchrun").accel_only().ignored("accel loads no Python plug-ins"),
  });

  table.add(Section::mpi, {
    Row("mpirun_hostfile", path, "Start the job through mpirun, on the hosts of this file"),
    Row("mpirun_ccl", text, "Accepted for old versions of accelerate").ignored("CPU ranks use Gloo"),
  });

  constexpr auto kNoPods = "accel does not start TPU pods";
  table.add(Section::tpu, {
    Row("main_training_function", text, "The script's function that each XLA process runs")
        .default_value("main").ask("Which function of the script should each process run?"),
    Row("downcast_bf16", toggle, "Under bf16 on XLA, make doubles fp32 instead of bf16")
        .default_value("false").ask("Keep doubles as fp32 under bf16?"),
    Row("tpu_use_cluster", toggle, "Start a TPU pod, which accel refuses").default_value("false")
        .aliases("tpu_cluster").old_keys("tpu_cluster"),
    Row("tpu_use_sudo", toggle, "For TPU pods").default_value("false").ignored(kNoPods),
    Row("tpu_vm", list, "For TPU pods").aliases("vm").ignored(kNoPods),
    Row("tpu_env", list, "For TPU pods").no_flag(),
    Row("tpu_name", text, "For TPU pods").no_flag(),
    Row("tpu_zone", text, "For TPU pods").no_flag(),
    Row("command_file", path, "For TPU pods").no_flag(),
    Row("commands", list, "For TPU pods").old_keys("command").no_flag(),
  });

  constexpr auto kSageMaker = "For SageMaker, on which accel does not launch";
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
