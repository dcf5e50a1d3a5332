//! What docs/guides/from-trl.md says of the keys that users bring from a TRL script. A test keeps the two in step.

/// Keys, parted by spaces, and what takes their place. A `*` stands for any start or end of a key.
type Row = (&'static str, &'static str);

const ROWS: &[Row] = &[
    // GRPOConfig
    (
        "per_device_train_batch_size gradient_accumulation_steps",
        "`prompts_per_step = per_device_train_batch_size × gradient_accumulation_steps × processes / \
         num_generations`",
    ),
    (
        "generation_batch_size steps_per_generation",
        "`prompts_per_step = generation_batch_size / num_generations`; each update takes the whole batch",
    ),
    ("per_device_eval_batch_size", "`max_concurrent_sequences`"),
    ("reward_weights", "`weight` in each `[plugins.NAME]`"),
    ("bf16 fp16", "`dtype`: `\"bfloat16\"` or `\"float32\"`"),
    ("model_init_kwargs", "`dtype`; its other keys have no counterpart"),
    ("use_cpu", "`device = \"cpu\"`"),
    ("activation_checkpointing", "`gradient_checkpointing`"),
    ("vllm_gpu_memory_utilization", "`gpu_memory_utilization`, which covers training too: leave it at 0.9"),
    ("vllm_max_model_length", "`max_prompt_length` + `max_completion_length`; in episodes, `max_episode_tokens`"),
    ("max_tool_calling_iterations", "`max_turns`, which counts the first reply too"),
    ("generation_kwargs", "`stop_strings`; its other keys have no counterpart"),
    ("disable_dropout", "`lora_dropout = 0`; the base has no dropout"),
    ("data_seed", "`seed`"),
    ("eval_strategy eval_on_start", "`eval_steps`; a run evaluates before and after, unless `eval_tasks = 0`"),
    ("save_strategy", "`save_steps`; 0 saves only at a stop and at the end"),
    ("resume_from_checkpoint", "the same `output_dir` resumes"),
    (
        "load_best_model_at_end metric_for_best_model greater_is_better",
        "the checkpoint with the best held-out reward is kept; the run's result is its last step",
    ),
    ("hub_token", "the environment variable HF_TOKEN"),
    ("trackio_space_id", "a server's address in the variable `TRACKIO_SERVER_URL`"),
    ("warmup_ratio", "`warmup_steps`, below 1"),
    (
        "use_vllm vllm_* use_transformers_* transformers_continuous_batching_config cache_implementation use_cache",
        "not needed: the engine samples from the weights that it trains, in continuous batches, with no \
         correction to make",
    ),
    (
        "use_liger_kernel liger_kernel_config torch_* tf32 pad_to_multiple_of auto_find_batch_size \
         *_checkpointing_kwargs",
        "not needed: the engine has its own kernels, and cuts a batch to fit",
    ),
    ("remove_unused_columns dataloader_*", "not needed: every column reaches the plugins"),
    (
        "do_* label_* include_* *_on_each_node *_full_eval eval_accumulation_steps eval_delay \
         eval_do_concat_batches eval_use_gather_object batch_eval_metrics prediction_loss_only length_column_name \
         skip_memory_metrics restore_callback_states_from_checkpoint debug",
        "not needed: the engine has no `Trainer`",
    ),
    (
        "logging_* log_level* disable_tqdm log_unique_prompts",
        "not needed: `metrics.jsonl` has every step, and `samples.jsonl` the completions",
    ),
    (
        "full_determinism enable_jit_checkpoint",
        "not needed: a run on the CPU repeats exactly, and SIGTERM saves a checkpoint",
    ),
    (
        "ddp_* fsdp* deepspeed ds3_gather_for_generation accelerator_config parallelism_config local_rank \
         average_tokens_across_devices vllm_tensor_parallel_size",
        "no counterpart for several GPUs",
    ),
    ("sapo_* vespo_* off_policy_mask_threshold top_entropy_quantile", "no counterpart for other losses"),
    ("entropy_coef* use_adaptive_entropy entropy_target", "no counterpart for an entropy bonus"),
    ("sync_ref_model ref_model_mixup_alpha ref_model_sync_steps", "no counterpart for a moving reference"),
    ("repetition_penalty vllm_structured_outputs_regex", "no counterpart for other sampling"),
    ("trust_remote_code router_aux_loss_coef log_multimodal cast_lm_head_to_fp32", "no counterpart for other models"),
    ("shuffle_dataset train_sampling_strategy ignore_data_skip", "no counterpart for tasks in the file's order"),
    (
        "optim_args optim_target_modules lr_scheduler_kwargs neftune_noise_alpha",
        "no counterpart for tuning the optimiser further",
    ),
    (
        "save_only_model hub_revision hub_always_push log_completions_hub_repo trackio_bucket_id \
         trackio_static_space_id",
        "no counterpart for other ways to save",
    ),
    // LoraConfig and BitsAndBytesConfig
    ("r", "`lora_r`"),
    (
        "target_modules exclude_modules",
        "`lora_target_modules`: `\"all-linear\"` or a list of projections, and no regex",
    ),
    ("use_rslora", "multiply `lora_alpha` by √`r`"),
    ("task_type bias init_lora_weights", "always `\"CAUSAL_LM\"`, `\"none\"` and true"),
    (
        "modules_to_save trainable_token_indices lora_bias target_parameters",
        "no counterpart; `use_peft = false` trains everything",
    ),
    (
        "layers_to_transform layers_pattern layer_replication rank_pattern alpha_pattern",
        "no counterpart: every layer has the same adapter shape",
    ),
    ("use_dora use_qalora loftq_config eva_config", "no counterpart"),
    ("bnb_4bit_quant_type", "always `\"nf4\"`; transformers' default, `\"fp4\"`, has no counterpart"),
    ("bnb_4bit_compute_dtype", "`dtype`"),
    ("bnb_4bit_use_double_quant", "never on load; a checkpoint that was saved with it loads"),
    ("bnb_4bit_quant_storage", "not needed; a checkpoint with any loads"),
    ("llm_int8_skip_modules", "embeddings and the head stay dense, as does what a checkpoint left dense"),
    ("load_in_8bit llm_int8_*", "no counterpart"),
];

/// A row that has the key itself goes before one that has a pattern for it.
pub(super) fn advice(key: &str) -> Option<&'static str> {
    let fits = |pattern: &str| {
        pattern.split_once('*').is_some_and(|(start, end)| key.starts_with(start) && key.ends_with(end))
    };
    let exact = ROWS.iter().find(|(keys, _)| keys.split(' ').any(|listed| listed == key));
    exact.or_else(|| ROWS.iter().find(|(keys, _)| keys.split(' ').any(fits))).map(|(_, advice)| *advice)
}
