// Describes the settings for torch.compile, DeepSpeed, FSDP and the like, which accel passes on to
// Python workers.
#pragma once

#include "config/row.hpp"

namespace accel::config {

constexpr void add_engine_settings(Table& table) {
  using enum Type;
  using enum Spelling;
  constexpr auto kDynamoBackends =
      "NO|INDUCTOR|EAGER|AOT_EAGER|CUDAGRAPHS|AOT_TS_NVFUSER|NVPRIMS_NVFUSER|OFI|FX2TRT|ONNXRT|"
      "TENSORRT|AOT_TORCHXLA_TRACE_ONCE|TORCHXLA_TRACE_ONCE|TVM|HPU_BACKEND|NEURON|NVFUSER|"
      "AOT_NVFUSER|AOT_CUDAGRAPHS|IPEX";
  constexpr auto kStrategyNumbers =
      "1=FULL_SHARD|2=SHARD_GRAD_OP|3=NO_SHARD|4=HYBRID_SHARD|5=HYBRID_SHARD_ZERO2";
  constexpr std::int64_t kHuge = std::int64_t{1} << 50;
  // clang-format off
  table.add(Section::dynamo, {
    Row("dynamo_backend", choice, "Compile the model with this torch.compile backend")
        .choices(kDynamoBackends).synonyms("TORHCHXLA_TRACE_ONCE=TORCHXLA_TRACE_ONCE")
        .default_value("NO").ask("Compile the model with torch.compile?")
        .variable("ACCELERATE_DYNAMO_BACKEND"),
    Row("dynamo_mode", choice, "Run torch.compile in this mode")
        .choices("default|reduce-overhead|max-autotune|max-autotune-no-cudagraphs")
        .default_value("default").ask("Which torch.compile mode?")
        .variable("ACCELERATE_DYNAMO_MODE"),
    Row("dynamo_use_fullgraph", toggle, "Have torch.compile treat a graph break as an error")
        .default_value("false").variable("ACCELERATE_DYNAMO_USE_FULLGRAPH", python),
    Row("dynamo_use_dynamic", toggle, "Have torch.compile trace with dynamic shapes")
        .default_value("false").variable("ACCELERATE_DYNAMO_USE_DYNAMIC", python),
    Row("dynamo_use_regional_compilation", toggle,
        "Compile each repeated block once, instead of the whole model").default_value("false")
        .variable("ACCELERATE_DYNAMO_USE_REGIONAL_COMPILATION", python),
  });

  table.add(Section::deepspeed, {
    Row("deepspeed_config_file", path, "Configure DeepSpeed with this JSON file")
        .ask("DeepSpeed's JSON config, if you have one?")
        .variable("ACCELERATE_DEEPSPEED_CONFIG_FILE"),
    Row("zero_stage", integer, "Use this ZeRO stage").to(3).ask("Which ZeRO stage?")
        .variable("ACCELERATE_DEEPSPEED_ZERO_STAGE"),
    Row("gradient_accumulation_steps", integer,
        "Accumulate gradients over this many batches for each update. This overrides the "
        "script's value").from(1).choices("auto")
        .ask("Accumulate gradients over how many batches?")
        .variable("ACCELERATE_GRADIENT_ACCUMULATION_STEPS"),
    Row("gradient_clipping", number, "Clip gradients to this norm").choices("auto|none")
        .ask("Clip gradients to which norm?").variable("ACCELERATE_GRADIENT_CLIPPING"),
    Row("offload_optimizer_device", choice, "Offload optimizer state to this device")
        .choices("none|cpu|nvme").ask("Offload optimizer state?")
        .variable("ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE"),
    Row("offload_optimizer_nvme_path", path,
        "Offload optimizer state to this directory on an NVMe drive")
        .ask("Which NVMe directory for optimizer state?")
        .variable("ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_NVME_PATH"),
    Row("offload_param_device", choice, "Offload parameters to this device")
        .choices("none|cpu|nvme").ask("Offload parameters?")
        .variable("ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_DEVICE"),
    Row("offload_param_nvme_path", path, "Offload parameters to this directory on an NVMe drive")
        .ask("Which NVMe directory for parameters?")
        .variable("ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_NVME_PATH"),
    Row("zero3_init_flag", boolean,
        "Shard a large model while it is being built, under ZeRO stage 3")
        .ask("Build the model already sharded?").variable("ACCELERATE_DEEPSPEED_ZERO3_INIT"),
    Row("zero3_save_16bit_model", boolean,
        "Gather the full 16-bit weights when saving, under ZeRO stage 3")
        .ask("Save whole 16-bit weights?").variable("ACCELERATE_DEEPSPEED_ZERO3_SAVE_16BIT_MODEL"),
    Row("deepspeed_moe_layer_cls_names", names, "Treat these classes as mixture-of-experts layers")
        .variable("ACCELERATE_DEEPSPEED_MOE_LAYER_CLS_NAMES"),
    Row("deepspeed_hostfile", path,
        "Start a DeepSpeed job through ssh, on the hosts that this file lists"),
    Row("deepspeed_inclusion_filter", text,
        "Use only these hosts and slots of the hostfile, such as node-a@node-b:0,2"),
    Row("deepspeed_exclusion_filter", text,
        "Leave out these hosts and slots of the hostfile, such as node-b:0,2"),
    Row("deepspeed_multinode_launcher", choice,
        "Choose who starts a DeepSpeed job's machines. With standard or nossh, you run accel on "
        "each machine. With any other value, accel uses ssh")
        .choices("pdsh|standard|openmpi|mvapich|mpich|nossh|slurm"),
  });

  table.add(Section::fsdp, {
    Row("fsdp_version", integer, "Use this version of FSDP, 1 or 2").from(1).to(2)
        .default_value("1").ask("Which version of FSDP?").variable("FSDP_VERSION"),
    Row("fsdp_sharding_strategy", choice, "Shard with this strategy, under FSDP 1")
        .choices("FULL_SHARD|SHARD_GRAD_OP|NO_SHARD|HYBRID_SHARD|HYBRID_SHARD_ZERO2")
        .synonyms(kStrategyNumbers).default_value("FULL_SHARD").ask("What should be sharded?")
        .variable("FSDP_SHARDING_STRATEGY"),
    Row("fsdp_reshard_after_forward", choice,
        "Free the gathered parameters after the forward pass. FSDP 2 takes true or false, and "
        "FSDP 1 takes a sharding strategy")
        .choices("true|false|FULL_SHARD|SHARD_GRAD_OP|NO_SHARD|HYBRID_SHARD|HYBRID_SHARD_ZERO2")
        .default_value("true").ask("Free gathered parameters after the forward pass?")
        .variable("FSDP_RESHARD_AFTER_FORWARD", lower),
    Row("fsdp_offload_params", boolean, "Keep parameters and gradients on the CPU")
        .default_value("false").ask("Offload parameters to the CPU?")
        .variable("FSDP_OFFLOAD_PARAMS"),
    Row("fsdp_auto_wrap_policy", choice, "Group modules into FSDP units by this policy")
        .choices("TRANSFORMER_BASED_WRAP|SIZE_BASED_WRAP|NO_WRAP")
        .ask("How should modules be wrapped?").variable("FSDP_AUTO_WRAP_POLICY"),
    Row("fsdp_transformer_layer_cls_to_wrap", names,
        "Wrap these layer classes, under TRANSFORMER_BASED_WRAP")
        .ask("Which layer classes to wrap, if not the model's default?")
        .variable("FSDP_TRANSFORMER_CLS_TO_WRAP"),
    Row("fsdp_min_num_params", integer,
        "Wrap modules that have at least this many parameters, under SIZE_BASED_WRAP").to(kHuge)
        .default_value("100000000").ask("Wrap modules with at least how many parameters?")
        .variable("FSDP_MIN_NUM_PARAMS"),
    Row("fsdp_backward_prefetch", choice,
        "Choose when the backward pass prefetches the next parameters")
        .choices("BACKWARD_PRE|BACKWARD_POST|NO_PREFETCH")
        .old_keys("fsdp_backward_prefetch_policy").aliases("fsdp_backward_prefetch_policy")
        .variable("FSDP_BACKWARD_PREFETCH"),
    Row("fsdp_forward_prefetch", boolean, "Fetch the next parameters early in the forward pass")
        .default_value("false").variable("FSDP_FORWARD_PREFETCH"),
    Row("fsdp_state_dict_type", choice, "Save checkpoints with this type of state dict")
        .choices("FULL_STATE_DICT|LOCAL_STATE_DICT|SHARDED_STATE_DICT")
        .ask("How should state be saved?").variable("FSDP_STATE_DICT_TYPE"),
    Row("fsdp_use_orig_params", boolean,
        "Expose the module's original parameters instead of FSDP's flattened ones")
        .default_value("true").variable("FSDP_USE_ORIG_PARAMS"),
    Row("fsdp_cpu_ram_efficient_loading", boolean, "Load pretrained weights on one rank only")
        .default_value("true").variable("FSDP_CPU_RAM_EFFICIENT_LOADING"),
    Row("fsdp_sync_module_states", boolean,
        "Broadcast rank 0's weights to the other ranks at the start").default_value("true")
        .variable("FSDP_SYNC_MODULE_STATES"),
    Row("fsdp_activation_checkpointing", boolean, "Recompute activations to save memory")
        .default_value("false").ask("Recompute activations to save memory?")
        .variable("FSDP_ACTIVATION_CHECKPOINTING"),
    Row("fsdp_activation_checkpointing_offload", boolean,
        "Keep checkpointed activations on the CPU").default_value("false")
        .variable("FSDP_ACTIVATION_CHECKPOINTING_OFFLOAD"),
    Row("fsdp_ignored_modules", text,
        "Do not shard the modules whose names match this regular expression")
        .variable("FSDP_IGNORED_MODULES"),
  });

  table.add(Section::megatron, {
    Row("megatron_lm_tp_degree", integer, "Use this degree of tensor parallelism").from(1)
        .default_value("1").variable("MEGATRON_LM_TP_DEGREE"),
    Row("megatron_lm_pp_degree", integer, "Use this degree of pipeline parallelism").from(1)
        .default_value("1").variable("MEGATRON_LM_PP_DEGREE"),
    Row("megatron_lm_num_micro_batches", integer,
        "Split each batch into this many micro-batches for the pipeline").from(1)
        .variable("MEGATRON_LM_NUM_MICRO_BATCHES"),
    Row("megatron_lm_gradient_clipping", number, "Clip gradients to this norm").default_value("1.0")
        .variable("MEGATRON_LM_GRADIENT_CLIPPING"),
    Row("megatron_lm_use_custom_fsdp", boolean, "Use Megatron's own FSDP").default_value("false")
        .variable("MEGATRON_LM_USE_CUSTOM_FSDP", python),
    Row("megatron_lm_no_load_optim", boolean, "Do not load optimizer state").default_value("false")
        .variable("MEGATRON_LM_NO_LOAD_OPTIM", python),
    Row("megatron_lm_no_save_optim", boolean, "Do not save optimizer state").default_value("false")
        .variable("MEGATRON_LM_NO_SAVE_OPTIM", python),
    Row("megatron_lm_eod_mask_loss", boolean, "Mask the loss at the ends of documents")
        .default_value("false").variable("MEGATRON_LM_EOD_MASK_LOSS", python),
    Row("megatron_lm_optimizer_cpu_offload", boolean, "Keep the optimizer on the CPU")
        .default_value("false").variable("MEGATRON_LM_OPTIMIZER_CPU_OFFLOAD", python),
    Row("megatron_lm_overlap_cpu_optimizer_d2h_h2d", boolean,
        "Overlap the CPU optimizer's step with the copies to and from the GPU")
        .default_value("false").variable("MEGATRON_LM_OVERLAP_CPU_OPTIMIZER_D2H_H2D", python),
    Row("megatron_lm_use_precision_aware_optimizer", boolean,
        "Keep optimizer state in lower precision").default_value("false")
        .variable("MEGATRON_LM_USE_PRECISION_AWARE_OPTIMIZER", python),
    Row("megatron_lm_sequence_parallelism", boolean,
        "Split sequences over the tensor-parallel ranks")
        .variable("MEGATRON_LM_SEQUENCE_PARALLELISM", python),
    Row("megatron_lm_recompute_activations", boolean, "Recompute selected activations")
        .variable("MEGATRON_LM_RECOMPUTE_ACTIVATIONS", python),
    Row("megatron_lm_use_distributed_optimizer", boolean, "Shard optimizer state")
        .variable("MEGATRON_LM_USE_DISTRIBUTED_OPTIMIZER", python),
    Row("megatron_lm_attention_softmax_in_fp32", boolean, "Compute attention's softmax in fp32")
        .variable("MEGATRON_LM_ATTENTION_SOFTMAX_IN_FP32", python),
    Row("megatron_lm_calculate_per_token_loss", boolean,
        "Average the loss over tokens instead of over micro-batches")
        .variable("MEGATRON_LM_CALCULATE_PER_TOKEN_LOSS", python),
    Row("megatron_lm_use_rotary_position_embeddings", boolean, "Use rotary position embeddings")
        .variable("MEGATRON_LM_USE_ROTARY_POSITION_EMBEDDINGS", python),
    Row("megatron_lm_decoder_last_pipeline_num_layers", integer,
        "Put this many layers in the last pipeline stage")
        .variable("MEGATRON_LM_DECODER_LAST_PIPELINE_NUM_LAYERS"),
    Row("megatron_lm_recompute_num_layers", integer,
        "Recompute the activations of this many layers")
        .variable("MEGATRON_LM_RECOMPUTE_NUM_LAYERS"),
    Row("megatron_lm_expert_model_parallel_size", integer, "Use this degree of expert parallelism")
        .variable("MEGATRON_LM_EXPERT_MODEL_PARALLEL_SIZE"),
    Row("megatron_lm_expert_tensor_parallel_size", integer,
        "Use this degree of tensor parallelism within experts")
        .variable("MEGATRON_LM_EXPERT_TENSOR_PARALLEL_SIZE"),
    Row("megatron_lm_context_parallel_size", integer, "Use this degree of context parallelism")
        .variable("MEGATRON_LM_CONTEXT_PARALLEL_SIZE"),
    Row("megatron_lm_recompute_granularity", text,
        "Recompute activations at this granularity, full or selective")
        .variable("MEGATRON_LM_RECOMPUTE_GRANULARITY"),
    Row("megatron_lm_recompute_method", text,
        "Recompute activations by this method, uniform or block")
        .variable("MEGATRON_LM_RECOMPUTE_METHOD"),
    Row("megatron_lm_attention_backend", text, "Use this attention kernel")
        .variable("MEGATRON_LM_ATTENTION_BACKEND"),
    Row("megatron_lm_attention_dropout", number, "Apply this dropout rate to attention").to(1)
        .variable("MEGATRON_LM_ATTENTION_DROPOUT"),
    Row("megatron_lm_hidden_dropout", number, "Apply this dropout rate to hidden states").to(1)
        .variable("MEGATRON_LM_HIDDEN_DROPOUT"),
  });

  table.add(Section::fp8, {
    Row("fp8_backend", choice, "Use this library for FP8 training").file_key("backend")
        .choices("AO|TE|MSAMP").synonyms("MS-AMP=MSAMP").variable("ACCELERATE_FP8_BACKEND"),
    Row("fp8_format", choice, "Use this FP8 format").choices("HYBRID|E4M3|E5M2")
        .default_value("HYBRID").variable("ACCELERATE_FP8_FORMAT"),
    Row("fp8_margin", integer, "Use this margin when computing the FP8 scaling factor")
        .file_key("margin").default_value("0").variable("ACCELERATE_FP8_MARGIN"),
    Row("fp8_interval", integer, "Recompute the FP8 scaling factor after this many steps")
        .file_key("interval").default_value("1").variable("ACCELERATE_FP8_INTERVAL"),
    Row("fp8_amax_history_len", integer,
        "Compute the FP8 scaling factor from this many steps of amax history")
        .file_key("amax_history_len").old_keys("amax_history_length").default_value("1024")
        .variable("ACCELERATE_FP8_AMAX_HISTORY_LEN"),
    Row("fp8_amax_compute_algo", choice, "Pick the amax value from its history by this rule")
        .file_key("amax_compute_algo").old_keys("amax_compute_algorithm")
        .choices("max|most_recent").default_value("most_recent")
        .variable("ACCELERATE_FP8_AMAX_COMPUTE_ALGO"),
    Row("fp8_override_linear_precision", booleans3,
        "Choose, for each of fprop, dgrad and wgrad, whether to run it in higher precision than "
        "FP8").file_key("override_linear_precision").default_value("false,false,false"),
    Row("fp8_use_autocast_during_eval", toggle, "Use FP8 in evaluation too")
        .file_key("use_autocast_during_eval").default_value("false")
        .variable("ACCELERATE_FP8_USE_AUTOCAST_DURING_EVAL", python),
    Row("fp8_opt_level", choice, "Use this optimization level of MS-AMP").file_key("opt_level")
        .old_keys("optimization_level").choices("O1|O2").default_value("O2")
        .variable("ACCELERATE_FP8_OPT_LEVEL"),
    Row("fp8_enable_fsdp_float8_all_gather", boolean, "Gather FSDP 2 parameters in FP8")
        .file_key("enable_fsdp_float8_all_gather").default_value("true")
        .variable("ACCELERATE_FP8_ENABLE_FSDP_FLOAT8_ALL_GATHER", python),
    Row("fp8_pad_inner_dim", boolean, "Pad matrices to a multiple of 16").file_key("pad_inner_dim")
        .default_value("true").variable("ACCELERATE_FP8_PAD_INNER_DIM", python),
  });

  table.add(Section::parallelism, {
    Row("use_parallelism_config", toggle,
        "Pass the parallelism_config settings to accelerate. A parallelism_config block in the "
        "config file turns this on").default_value("false"),
    Row("parallelism_config_dp_replicate_size", integer,
        "Use this degree of replicated data parallelism").from(1).default_value("1")
        .variable("PARALLELISM_CONFIG_DP_REPLICATE_SIZE"),
    Row("parallelism_config_dp_shard_size", integer, "Use this degree of sharded data parallelism")
        .from(1).default_value("1").variable("PARALLELISM_CONFIG_DP_SHARD_SIZE"),
    Row("parallelism_config_tp_size", integer, "Use this degree of tensor parallelism").from(1)
        .default_value("1").variable("PARALLELISM_CONFIG_TP_SIZE"),
    Row("parallelism_config_cp_size", integer, "Use this degree of context parallelism").from(1)
        .default_value("1").variable("PARALLELISM_CONFIG_CP_SIZE"),
    Row("parallelism_config_sp_size", integer, "Use this degree of sequence parallelism").from(1)
        .default_value("1").variable("PARALLELISM_CONFIG_SP_SIZE"),
    Row("parallelism_config_cp_backend", choice, "Use this backend for context parallelism")
        .choices("torch").default_value("torch").variable("PARALLELISM_CONFIG_CP_BACKEND"),
    Row("parallelism_config_cp_comm_strategy", choice,
        "Exchange keys and values between context-parallel ranks with this collective")
        .choices("allgather|alltoall").default_value("allgather")
        .variable("PARALLELISM_CONFIG_CP_COMM_STRATEGY"),
    Row("parallelism_config_sp_backend", choice, "Use this backend for sequence parallelism")
        .choices("deepspeed").default_value("deepspeed").variable("PARALLELISM_CONFIG_SP_BACKEND"),
    Row("parallelism_config_sp_seq_length", integer,
        "Give the sequence length, if it is the same in every batch").from(1).choices("None")
        .default_value("None").variable("PARALLELISM_CONFIG_SP_SEQ_LENGTH"),
    Row("parallelism_config_sp_seq_length_is_variable", boolean,
        "Allow the sequence length to differ between batches").default_value("true")
        .variable("PARALLELISM_CONFIG_SP_SEQ_LENGTH_IS_VARIABLE", python),
    Row("parallelism_config_sp_attn_implementation", text,
        "Use this attention implementation under sequence parallelism").default_value("sdpa")
        .variable("PARALLELISM_CONFIG_SP_ATTN_IMPLEMENTATION"),
  });
  // clang-format on
}

}  // namespace accel::config
