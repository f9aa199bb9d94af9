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
    Row("dynamo_backend", choice, "The backend of torch.compile").choices(kDynamoBackends)
        .synonyms("TORHCHXLA_TRACE_ONCE=TORCHXLA_TRACE_ONCE").default_value("NO")
        .ask("Compile the model with torch.compile?").variable("ACCELERATE_DYNAMO_BACKEND"),
    Row("dynamo_mode", choice, "What torch.compile tunes for")
        .choices("default|reduce-overhead|max-autotune|max-autotune-no-cudagraphs").default_value("default")
        .ask("Which torch.compile mode?").variable("ACCELERATE_DYNAMO_MODE"),
    Row("dynamo_use_fullgraph", toggle, "Allow no graph breaks").default_value("false")
        .variable("ACCELERATE_DYNAMO_USE_FULLGRAPH", python),
    Row("dynamo_use_dynamic", toggle, "Trace with dynamic shapes").default_value("false")
        .variable("ACCELERATE_DYNAMO_USE_DYNAMIC", python),
    Row("dynamo_use_regional_compilation", toggle, "Compile each repeated block once").default_value("false")
        .variable("ACCELERATE_DYNAMO_USE_REGIONAL_COMPILATION", python),
  });

  table.add(Section::deepspeed, {
    Row("deepspeed_config_file", path, "DeepSpeed's own JSON config")
        .ask("DeepSpeed's JSON config, if you have one?").variable("ACCELERATE_DEEPSPEED_CONFIG_FILE"),
    Row("zero_stage", integer, "The ZeRO stage").to(3).ask("Which ZeRO stage?")
        .variable("ACCELERATE_DEEPSPEED_ZERO_STAGE"),
    Row("gradient_accumulation_steps", integer, "Batches for each update; overrides the script").from(1)
        .choices("auto").ask("How many batches for each update?")
        .variable("ACCELERATE_GRADIENT_ACCUMULATION_STEPS"),
    Row("gradient_clipping", number, "The largest gradient norm").choices("auto|none")
        .ask("Clip gradients to which norm?").variable("ACCELERATE_GRADIENT_CLIPPING"),
    Row("offload_optimizer_device", choice, "Where to offload optimizer state").choices("none|cpu|nvme")
        .ask("Offload optimizer state?").variable("ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE"),
    Row("offload_optimizer_nvme_path", path, "The NVMe folder for optimizer state")
        .ask("The NVMe folder for optimizer state?")
        .variable("ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_NVME_PATH"),
    Row("offload_param_device", choice, "Where to offload parameters").choices("none|cpu|nvme")
        .ask("Offload parameters?").variable("ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_DEVICE"),
    Row("offload_param_nvme_path", path, "The NVMe folder for parameters")
        .ask("The NVMe folder for parameters?").variable("ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_NVME_PATH"),
    Row("zero3_init_flag", boolean, "Build large models already sharded, under ZeRO 3")
        .ask("Build the model already sharded?").variable("ACCELERATE_DEEPSPEED_ZERO3_INIT"),
    Row("zero3_save_16bit_model", boolean, "Gather 16-bit weights when saving, under ZeRO 3")
        .ask("Save whole 16-bit weights?").variable("ACCELERATE_DEEPSPEED_ZERO3_SAVE_16BIT_MODEL"),
    Row("deepspeed_moe_layer_cls_names", names, "The mixture-of-experts layer classes")
        .variable("ACCELERATE_DEEPSPEED_MOE_LAYER_CLS_NAMES"),
    Row("deepspeed_hostfile", path, "Start the job through ssh on this file's hosts"),
    Row("deepspeed_inclusion_filter", text, "The hosts and slots to use, as in a@b:0,2"),
    Row("deepspeed_exclusion_filter", text, "The hosts and slots to leave out"),
    Row("deepspeed_multinode_launcher", choice, "With standard or nossh you start each machine; the rest use ssh")
        .choices("pdsh|standard|openmpi|mvapich|mpich|nossh|slurm"),
  });

  table.add(Section::fsdp, {
    Row("fsdp_version", integer, "FSDP 1 or 2").from(1).to(2).default_value("1")
        .ask("Which version of FSDP?").variable("FSDP_VERSION"),
    Row("fsdp_sharding_strategy", choice, "What FSDP 1 shards")
        .choices("FULL_SHARD|SHARD_GRAD_OP|NO_SHARD|HYBRID_SHARD|HYBRID_SHARD_ZERO2")
        .synonyms(kStrategyNumbers).default_value("FULL_SHARD").ask("What should be sharded?")
        .variable("FSDP_SHARDING_STRATEGY"),
    Row("fsdp_reshard_after_forward", choice, "Free gathered parameters after the forward pass; for FSDP 1, a strategy")
        .choices("true|false|FULL_SHARD|SHARD_GRAD_OP|NO_SHARD|HYBRID_SHARD|HYBRID_SHARD_ZERO2")
        .default_value("true").ask("Free gathered parameters after the forward pass?")
        .variable("FSDP_RESHARD_AFTER_FORWARD", lower),
    Row("fsdp_offload_params", boolean, "Keep parameters and gradients on the CPU").default_value("false")
        .ask("Offload parameters to the CPU?").variable("FSDP_OFFLOAD_PARAMS"),
    Row("fsdp_auto_wrap_policy", choice, "How modules are grouped into units")
        .choices("TRANSFORMER_BASED_WRAP|SIZE_BASED_WRAP|NO_WRAP").ask("How should modules be wrapped?")
        .variable("FSDP_AUTO_WRAP_POLICY"),
    Row("fsdp_transformer_layer_cls_to_wrap", names, "The layer classes to wrap")
        .ask("Which layer classes, if not the model's own?").variable("FSDP_TRANSFORMER_CLS_TO_WRAP"),
    Row("fsdp_min_num_params", integer, "The smallest unit, when wrapping by size").to(kHuge)
        .default_value("100000000").ask("The fewest parameters in a unit?").variable("FSDP_MIN_NUM_PARAMS"),
    Row("fsdp_backward_prefetch", choice, "When to fetch the next parameters in the backward pass")
        .choices("BACKWARD_PRE|BACKWARD_POST|NO_PREFETCH").old_keys("fsdp_backward_prefetch_policy")
        .aliases("fsdp_backward_prefetch_policy").variable("FSDP_BACKWARD_PREFETCH"),
    Row("fsdp_forward_prefetch", boolean, "Fetch the next parameters early in the forward pass")
        .default_value("false").variable("FSDP_FORWARD_PREFETCH"),
    Row("fsdp_state_dict_type", choice, "The form of saved state")
        .choices("FULL_STATE_DICT|LOCAL_STATE_DICT|SHARDED_STATE_DICT")
        .ask("How should state be saved?").variable("FSDP_STATE_DICT_TYPE"),
    Row("fsdp_use_orig_params", boolean, "Keep the original parameters visible").default_value("true")
        .variable("FSDP_USE_ORIG_PARAMS"),
    Row("fsdp_cpu_ram_efficient_loading", boolean, "Load pretrained weights on one rank only")
        .default_value("true").variable("FSDP_CPU_RAM_EFFICIENT_LOADING"),
    Row("fsdp_sync_module_states", boolean, "Broadcast rank 0's weights at the start").default_value("true")
        .variable("FSDP_SYNC_MODULE_STATES"),
    Row("fsdp_activation_checkpointing", boolean, "Recompute activations to save memory")
        .default_value("false").ask("Recompute activations to save memory?")
        .variable("FSDP_ACTIVATION_CHECKPOINTING"),
    Row("fsdp_activation_checkpointing_offload", boolean, "Keep checkpointed activations on the CPU")
        .default_value("false").variable("FSDP_ACTIVATION_CHECKPOINTING_OFFLOAD"),
    Row("fsdp_ignored_modules", text, "A pattern for the modules to leave unsharded")
        .variable("FSDP_IGNORED_MODULES"),
  });

  table.add(Section::megatron, {
    Row("megatron_lm_tp_degree", integer, "The tensor-parallel degree").from(1).default_value("1")
        .variable("MEGATRON_LM_TP_DEGREE"),
    Row("megatron_lm_pp_degree", integer, "The pipeline-parallel degree").from(1).default_value("1")
        .variable("MEGATRON_LM_PP_DEGREE"),
    Row("megatron_lm_num_micro_batches", integer, "Micro-batches in the pipeline").from(1)
        .variable("MEGATRON_LM_NUM_MICRO_BATCHES"),
    Row("megatron_lm_gradient_clipping", number, "The largest gradient norm").default_value("1.0")
        .variable("MEGATRON_LM_GRADIENT_CLIPPING"),
    Row("megatron_lm_use_custom_fsdp", boolean, "Use Megatron's own FSDP").default_value("false")
        .variable("MEGATRON_LM_USE_CUSTOM_FSDP", python),
    Row("megatron_lm_no_load_optim", boolean, "Do not load optimizer state").default_value("false")
        .variable("MEGATRON_LM_NO_LOAD_OPTIM", python),
    Row("megatron_lm_no_save_optim", boolean, "Do not save optimizer state").default_value("false")
        .variable("MEGATRON_LM_NO_SAVE_OPTIM", python),
    Row("megatron_lm_eod_mask_loss", boolean, "Mask the loss at the ends of documents")
        .default_value("false").variable("MEGATRON_LM_EOD_MASK_LOSS", python),
    Row("megatron_lm_optimizer_cpu_offload", boolean, "Keep the optimizer on the CPU").default_value("false")
        .variable("MEGATRON_LM_OPTIMIZER_CPU_OFFLOAD", python),
    Row("megatron_lm_overlap_cpu_optimizer_d2h_h2d", boolean, "Overlap the CPU optimizer with its copies")
        .default_value("false").variable("MEGATRON_LM_OVERLAP_CPU_OPTIMIZER_D2H_H2D", python),
    Row("megatron_lm_use_precision_aware_optimizer", boolean, "Keep optimizer state in lower precision")
        .default_value("false").variable("MEGATRON_LM_USE_PRECISION_AWARE_OPTIMIZER", python),
    Row("megatron_lm_sequence_parallelism", boolean, "Split sequences over the tensor-parallel ranks")
        .variable("MEGATRON_LM_SEQUENCE_PARALLELISM", python),
    Row("megatron_lm_recompute_activations", boolean, "Recompute selected activations")
        .variable("MEGATRON_LM_RECOMPUTE_ACTIVATIONS", python),
    Row("megatron_lm_use_distributed_optimizer", boolean, "Shard optimizer state")
        .variable("MEGATRON_LM_USE_DISTRIBUTED_OPTIMIZER", python),
    Row("megatron_lm_attention_softmax_in_fp32", boolean, "Compute attention's softmax in fp32")
        .variable("MEGATRON_LM_ATTENTION_SOFTMAX_IN_FP32", python),
    Row("megatron_lm_calculate_per_token_loss", boolean, "Weigh the loss by token")
        .variable("MEGATRON_LM_CALCULATE_PER_TOKEN_LOSS", python),
    Row("megatron_lm_use_rotary_position_embeddings", boolean, "Use rotary position embeddings")
        .variable("MEGATRON_LM_USE_ROTARY_POSITION_EMBEDDINGS", python),
    Row("megatron_lm_decoder_last_pipeline_num_layers", integer, "Layers in the last pipeline stage")
        .variable("MEGATRON_LM_DECODER_LAST_PIPELINE_NUM_LAYERS"),
    Row("megatron_lm_recompute_num_layers", integer, "Layers to recompute")
        .variable("MEGATRON_LM_RECOMPUTE_NUM_LAYERS"),
    Row("megatron_lm_expert_model_parallel_size", integer, "The expert-parallel degree")
        .variable("MEGATRON_LM_EXPERT_MODEL_PARALLEL_SIZE"),
    Row("megatron_lm_expert_tensor_parallel_size", integer, "The tensor-parallel degree of experts")
        .variable("MEGATRON_LM_EXPERT_TENSOR_PARALLEL_SIZE"),
    Row("megatron_lm_context_parallel_size", integer, "The context-parallel degree")
        .variable("MEGATRON_LM_CONTEXT_PARALLEL_SIZE"),
    Row("megatron_lm_recompute_granularity", text, "full or selective recomputation")
        .variable("MEGATRON_LM_RECOMPUTE_GRANULARITY"),
    Row("megatron_lm_recompute_method", text, "uniform or block recomputation")
        .variable("MEGATRON_LM_RECOMPUTE_METHOD"),
    Row("megatron_lm_attention_backend", text, "The attention kernel")
        .variable("MEGATRON_LM_ATTENTION_BACKEND"),
    Row("megatron_lm_attention_dropout", number, "The dropout rate of attention").to(1)
        .variable("MEGATRON_LM_ATTENTION_DROPOUT"),
    Row("megatron_lm_hidden_dropout", number, "The dropout rate of hidden states").to(1)
        .variable("MEGATRON_LM_HIDDEN_DROPOUT"),
  });

  table.add(Section::fp8, {
    Row("fp8_backend", choice, "The library that does FP8").file_key("backend").choices("AO|TE|MSAMP")
        .synonyms("MS-AMP=MSAMP").variable("ACCELERATE_FP8_BACKEND"),
    Row("fp8_format", choice, "The FP8 format").choices("HYBRID|E4M3|E5M2").default_value("HYBRID")
        .variable("ACCELERATE_FP8_FORMAT"),
    Row("fp8_margin", integer, "The margin of the scaling factor").file_key("margin").default_value("0")
        .variable("ACCELERATE_FP8_MARGIN"),
    Row("fp8_interval", integer, "Steps between updates of the scaling factor").file_key("interval")
        .default_value("1").variable("ACCELERATE_FP8_INTERVAL"),
    Row("fp8_amax_history_len", integer, "Steps of history behind the scaling factor")
        .file_key("amax_history_len").old_keys("amax_history_length").default_value("1024")
        .variable("ACCELERATE_FP8_AMAX_HISTORY_LEN"),
    Row("fp8_amax_compute_algo", choice, "How that history is reduced").file_key("amax_compute_algo")
        .old_keys("amax_compute_algorithm").choices("max|most_recent").default_value("most_recent")
        .variable("ACCELERATE_FP8_AMAX_COMPUTE_ALGO"),
    Row("fp8_override_linear_precision", booleans3, "Keep fprop, dgrad and wgrad in higher precision")
        .file_key("override_linear_precision").default_value("false,false,false"),
    Row("fp8_use_autocast_during_eval", toggle, "Use FP8 in evaluation too")
        .file_key("use_autocast_during_eval").default_value("false")
        .variable("ACCELERATE_FP8_USE_AUTOCAST_DURING_EVAL", python),
    Row("fp8_opt_level", choice, "MS-AMP's optimisation level").file_key("opt_level")
        .old_keys("optimization_level").choices("O1|O2").default_value("O2")
        .variable("ACCELERATE_FP8_OPT_LEVEL"),
    Row("fp8_enable_fsdp_float8_all_gather", boolean, "Gather FSDP 2 parameters in FP8")
        .file_key("enable_fsdp_float8_all_gather").default_value("true")
        .variable("ACCELERATE_FP8_ENABLE_FSDP_FLOAT8_ALL_GATHER", python),
    Row("fp8_pad_inner_dim", boolean, "Pad matrices to a multiple of 16").file_key("pad_inner_dim")
        .default_value("true").variable("ACCELERATE_FP8_PAD_INNER_DIM", python),
  });

  table.add(Section::parallelism, {
    Row("use_parallelism_config", toggle, "Pass the parallelism settings on; a block in the file implies it")
        .default_value("false"),
    Row("parallelism_config_dp_replicate_size", integer, "The degree of replicated data parallelism")
        .from(1).default_value("1").variable("PARALLELISM_CONFIG_DP_REPLICATE_SIZE"),
    Row("parallelism_config_dp_shard_size", integer, "The degree of sharded data parallelism").from(1)
        .default_value("1").variable("PARALLELISM_CONFIG_DP_SHARD_SIZE"),
    Row("parallelism_config_tp_size", integer, "The degree of tensor parallelism").from(1).default_value("1")
        .variable("PARALLELISM_CONFIG_TP_SIZE"),
    Row("parallelism_config_cp_size", integer, "The degree of context parallelism").from(1)
        .default_value("1").variable("PARALLELISM_CONFIG_CP_SIZE"),
    Row("parallelism_config_sp_size", integer, "The degree of sequence parallelism").from(1)
        .default_value("1").variable("PARALLELISM_CONFIG_SP_SIZE"),
    Row("parallelism_config_cp_backend", choice, "The backend of context parallelism").choices("torch")
        .default_value("torch").variable("PARALLELISM_CONFIG_CP_BACKEND"),
    Row("parallelism_config_cp_comm_strategy", choice, "How context-parallel ranks exchange keys and values")
        .choices("allgather|alltoall").default_value("allgather")
        .variable("PARALLELISM_CONFIG_CP_COMM_STRATEGY"),
    Row("parallelism_config_sp_backend", choice, "The backend of sequence parallelism")
        .choices("deepspeed").default_value("deepspeed").variable("PARALLELISM_CONFIG_SP_BACKEND"),
    Row("parallelism_config_sp_seq_length", integer, "The length of all sequences, if it is fixed")
        .from(1).choices("None").default_value("None").variable("PARALLELISM_CONFIG_SP_SEQ_LENGTH"),
    Row("parallelism_config_sp_seq_length_is_variable", boolean, "Whether batches differ in sequence length")
        .default_value("true").variable("PARALLELISM_CONFIG_SP_SEQ_LENGTH_IS_VARIABLE", python),
    Row("parallelism_config_sp_attn_implementation", text, "The attention kernel under sequence parallelism")
        .default_value("sdpa").variable("PARALLELISM_CONFIG_SP_ATTN_IMPLEMENTATION"),
  });
  // clang-format on
}

}  // namespace accel::config
