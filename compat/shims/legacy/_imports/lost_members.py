"""For each class, the minor in which it lost each member. `nox -s history -- guide` makes this file."""

# fmt: off
LOST: dict[str, dict[tuple[int, int], str]] = {
    "cache_utils.Cache": {
        (4, 54): "get_usable_length seen_tokens",
        (4, 56): "append_new_layers cache_processor key_cache layer_classes layer_init_kwargs num_hidden_layers "
            "value_cache",
        (5, 20): "get_max_cache_shape max_batch_size max_cache_len",
        (5, 26): "update_indexer",
    },
    "cache_utils.CacheLayerMixin": {
        (5, 14): "layer_type",
        (5, 20): "get_max_cache_shape",
    },
    "cache_utils.DynamicCache": {
        (4, 54): "_seen_tokens batch_split from_batch_splits seen_tokens",
        (4, 56): "key_cache value_cache",
        (5, 0): "from_legacy_cache to_legacy_cache",
        (5, 20): "get_max_cache_shape",
    },
    "cache_utils.DynamicIndexedLayer": {
        (5, 14): "layer_type",
    },
    "cache_utils.DynamicLayer": {
        (4, 56): "from_tensors",
        (5, 20): "get_max_cache_shape",
        (5, 24): "dtype",
    },
    "cache_utils.DynamicSlidingWindowLayer": {
        (5, 20): "get_max_cache_shape",
    },
    "cache_utils.EncoderDecoderCache": {
        (4, 54): "from_batch_splits",
        (5, 0): "from_legacy_cache to_legacy_cache",
        (5, 2): "batch_split",
        (5, 20): "get_max_cache_shape",
    },
    "cache_utils.HQQQuantizedCache": {
        (4, 54): "_dequantize _quantize quantizer",
    },
    "cache_utils.HybridCache": {
        (4, 49): "get_max_length",
        (4, 50): "device",
        (4, 51): "batch_size dtype",
        (4, 52): "_sliding_update _static_update",
        (4, 53): "is_sliding_list",
        (4, 54): "_dtype head_dim num_key_value_heads sliding_window sliding_window_len",
        (4, 56): "key_cache value_cache",
    },
    "cache_utils.HybridChunkedCache": {
        (4, 53): "_sliding_window_max_len",
        (4, 54): "_dtype _sliding_update _static_update cumulative_length head_dim initialise_cache_layer "
            "sliding_window",
        (4, 56): "key_cache value_cache",
    },
    "cache_utils.LinearAttentionLayer": {
        (5, 13): "max_batch_size",
        (5, 14): "batch_size",
    },
    "cache_utils.MambaCache": {
        (4, 50): "device",
        (4, 51): "batch_size dtype",
    },
    "cache_utils.OffloadedCache": {
        (4, 54): "beam_idx evict_previous_layer original_device prefetch_layer",
    },
    "cache_utils.OffloadedHybridCache": {
        (4, 54): "_prefetch_layer_in_context _prefetch_next_layer _prefetch_stream _static_update "
            "active_device_layer device_key_cache device_value_cache initialise_cache_layer offload_device",
    },
    "cache_utils.OffloadedStaticCache": {
        (4, 49): "get_max_length",
        (4, 51): "dtype",
        (4, 54): "_create_key_value_cache_tensors _device_key_cache _device_value_cache _dtype _prefetch_layer "
            "_prefetch_layer_in_context _prefetch_stream _seen_tokens device offload_device seen_tokens",
        (4, 56): "key_cache value_cache",
    },
    "cache_utils.QuantizedCache": {
        (4, 54): "_dequantize _quantize _quantized_key_cache _quantized_value_cache axis_key axis_value "
            "compute_dtype device nbits q_group_size residual_length",
    },
    "cache_utils.QuantoQuantizedCache": {
        (4, 54): "_dequantize _quantize optimizer qtype",
    },
    "cache_utils.SinkCache": {
        (4, 41): "cos_sin_cache",
        (4, 49): "get_max_length",
        (4, 53): "_apply_key_rotary_pos_emb _cos_cache _get_rerotation_cos_sin _rotate_half _seen_tokens "
            "_sin_cache cos_sin_rerotation_cache num_sink_tokens window_length",
        (4, 54): "seen_tokens",
        (4, 56): "key_cache value_cache",
    },
    "cache_utils.SlidingWindowCache": {
        (4, 54): "sliding_window",
        (5, 20): "get_max_cache_shape",
    },
    "cache_utils.StaticCache": {
        (4, 41): "to_legacy_cache",
        (4, 50): "device",
        (4, 51): "dtype",
        (4, 54): "_dtype get_usable_length head_dim num_key_value_heads seen_tokens",
        (4, 56): "key_cache value_cache",
        (5, 20): "get_max_cache_shape max_batch_size max_cache_len",
    },
    "cache_utils.StaticCacheConfig": {
        (4, 54): "validate",
    },
    "cache_utils.StaticLayer": {
        (5, 0): "head_dim",
        (5, 13): "max_batch_size",
        (5, 20): "get_max_cache_shape",
        (5, 24): "dtype",
    },
    "generation.utils.GenerationMixin": {
        (4, 39): "_get_generation_mode",
        (4, 41): "assisted_decoding beam_sample beam_search constrained_beam_search greedy_search "
            "group_beam_search sample",
        (4, 42): "_get_decoder_start_token_id _get_static_cache _static_cache",
        (4, 43): "_beam_sample _greedy_search",
        (4, 45): "_get_logits_warper contrastive_search",
        (4, 49): "_extract_past_from_model_output _supports_num_logits_to_keep",
        (4, 52): "_validate_model_class",
        (4, 54): "_reorder_cache _temporary_reorder_cache",
        (4, 56): "_contrastive_search _dola_decoding _get_layer_device_map_for_cache_init",
        (4, 57): "_constrained_beam_search _group_beam_search _validate_assistant",
        (5, 0): "_prefill_chunking",
        (5, 1): "_get_cache",
        (5, 3): "_cache_dependant_input_preparation _cache_dependant_input_preparation_exporting",
        (5, 4): "_get_initial_cache_position",
        (5, 15): "_cache",
        (5, 18): "_prepare_encoder_decoder_kwargs_for_generation",
        (5, 27): "_optimize_model_for_decode",
    },
    "modeling_utils.AttentionInterface": {
        (4, 53): "_local_mapping register valid_keys",
    },
    "modeling_utils.ModuleUtilsMixin": {
        (5, 0): "_convert_head_mask_to_5d _hook_rss_memory_post_forward _hook_rss_memory_pre_forward "
            "add_memory_hooks estimate_tokens floating_point_ops get_head_mask reset_memory_hooks_state "
            "warnings_issued",
        (5, 17): "create_extended_attention_mask_for_decoder get_extended_attention_mask invert_attention_mask",
    },
    "modeling_utils.PreTrainedModel": {
        (4, 48): "_is_quantized_training_enabled",
        (4, 50): "_fix_state_dict_keys_on_load _load_pretrained_model_low_mem tensor_parallel",
        (4, 54): "_autoset_attn_implementation _check_and_enable_flash_attn_2 _check_and_enable_flash_attn_3 "
            "_check_and_enable_flex_attn _check_and_enable_sdpa _supports_cache_class _supports_flash_attn_2 "
            "_supports_flash_attn_3 _supports_quantized_cache _supports_static_cache",
        (4, 56): "_set_default_torch_dtype",
        (5, 0): "_dynamic_tied_weights_keys _fix_state_dict_key_on_load _fix_state_dict_key_on_save "
            "_fix_state_dict_keys_on_save _get_key_renaming_mapping _load_from_flax _load_from_tf "
            "_move_missing_keys_from_meta_to_cpu _set_default_dtype _tie_encoder_decoder_weights "
            "_tie_or_clone_weights decoder framework is_parallelizable prune_heads reverse_bettertransformer "
            "tie_embeddings_and_encoder_decoder to_bettertransformer",
        (5, 1): "_finalize_load_state_dict _get_no_split_modules dtype_plan warnings_issued",
        (5, 3): "_adjust_tied_keys_with_tied_pointers",
        (5, 4): "_flash_attn_2_can_dispatch _flash_attn_3_can_dispatch",
        (5, 9): "_checkpoint_conversion_mapping",
        (5, 13): "kernelize",
        (5, 15): "_ep_plan _fsdp_plan _pp_plan _tp_plan _tp_size fsdp_plan pp_plan tp_plan",
        (5, 25): "_is_stateful",
    },
    "models.bart.modeling_bart.BartAttention": {
        (4, 52): "_shape",
    },
    "models.bart.modeling_bart.BartDecoder": {
        (4, 41): "embed_scale",
        (4, 53): "_use_flash_attention_2 _use_sdpa",
    },
    "models.bart.modeling_bart.BartFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
        (4, 52): "_reshape",
    },
    "models.bart.modeling_bart.BartForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.bart.modeling_bart.BartForConditionalGeneration": {
        (4, 54): "_reorder_cache",
        (5, 0): "_tie_weights",
    },
    "models.bart.modeling_bart.BartModel": {
        (5, 0): "_tie_weights",
    },
    "models.bart.modeling_bart.BartPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_static_cache",
        (5, 0): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask "
            "_update_cross_attn_mask _update_full_mask",
    },
    "models.bloom.modeling_bloom.BloomAttention": {
        (4, 44): "_split_heads",
    },
    "models.bloom.modeling_bloom.BloomForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.bloom.modeling_bloom.BloomModel": {
        (5, 2): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.bloom.modeling_bloom.BloomPreTrainedModel": {
        (4, 44): "_convert_to_bloom_cache _convert_to_standard_cache",
        (4, 54): "_supports_cache_class _supports_quantized_cache _supports_static_cache",
    },
    "models.cohere.modeling_cohere.CohereAttention": {
        (4, 45): "_init_rope",
        (4, 48): "hidden_size max_position_embeddings num_heads num_key_value_heads rope_theta rotary_emb",
    },
    "models.cohere.modeling_cohere.CohereFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.cohere.modeling_cohere.CohereForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.cohere.modeling_cohere.CohereModel": {
        (4, 39): "causal_mask",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.cohere.modeling_cohere.CoherePreTrainedModel": {
        (4, 41): "_reset_cache _setup_cache",
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.cohere.modeling_cohere.CohereRotaryEmbedding": {
        (4, 45): "base dim max_position_embeddings scaling_factor",
        (4, 48): "rope_kwargs",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.cohere2.modeling_cohere2.Cohere2DecoderLayer": {
        (4, 53): "config is_sliding sliding_window",
        (5, 4): "attention_type",
    },
    "models.cohere2.modeling_cohere2.Cohere2Model": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.cohere2.modeling_cohere2.Cohere2PreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.cohere2.modeling_cohere2.Cohere2RotaryEmbedding": {
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.deepseek_v3.modeling_deepseek_v3.DeepseekV3Attention": {
        (5, 0): "rope_theta",
    },
    "models.deepseek_v3.modeling_deepseek_v3.DeepseekV3Model": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.deepseek_v3.modeling_deepseek_v3.DeepseekV3PreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.deepseek_v3.modeling_deepseek_v3.DeepseekV3RotaryEmbedding": {
        (5, 0): "rope_init_fn",
    },
    "models.falcon.modeling_falcon.FalconAttention": {
        (4, 45): "_init_rope",
        (4, 54): "rotary_emb",
        (4, 57): "_use_sdpa",
        (5, 0): "rope_theta",
        (5, 25): "_merge_heads _split_heads",
    },
    "models.falcon.modeling_falcon.FalconDynamicNTKScalingRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache cos_cached scaling_factor sin_cached",
    },
    "models.falcon.modeling_falcon.FalconFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.falcon.modeling_falcon.FalconForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.falcon.modeling_falcon.FalconLinearScalingRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache cos_cached scaling_factor sin_cached",
    },
    "models.falcon.modeling_falcon.FalconModel": {
        (4, 57): "_use_flash_attention_2 _use_sdpa",
        (5, 2): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.falcon.modeling_falcon.FalconPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_quantized_cache _supports_static_cache",
    },
    "models.falcon.modeling_falcon.FalconRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache base cos_cached dim max_position_embeddings sin_cached",
        (4, 48): "rope_kwargs",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.gemma.modeling_gemma.GemmaAttention": {
        (4, 48): "hidden_size max_position_embeddings num_heads num_key_value_heads rope_theta rotary_emb",
    },
    "models.gemma.modeling_gemma.GemmaFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.gemma.modeling_gemma.GemmaForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.gemma.modeling_gemma.GemmaModel": {
        (4, 39): "causal_mask",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.gemma.modeling_gemma.GemmaPreTrainedModel": {
        (4, 39): "causal_mask",
        (4, 41): "_reset_cache _setup_cache",
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.gemma.modeling_gemma.GemmaRotaryEmbedding": {
        (4, 48): "base dim max_position_embeddings",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.gemma2.modeling_gemma2.Gemma2Attention": {
        (4, 48): "hidden_size max_position_embeddings num_heads num_key_value_heads rope_theta rotary_emb",
    },
    "models.gemma2.modeling_gemma2.Gemma2DecoderLayer": {
        (4, 53): "is_sliding sliding_window",
        (5, 4): "attention_type",
    },
    "models.gemma2.modeling_gemma2.Gemma2FlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
        (4, 47): "_flash_attn_uses_top_left_mask",
    },
    "models.gemma2.modeling_gemma2.Gemma2ForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.gemma2.modeling_gemma2.Gemma2Model": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.gemma2.modeling_gemma2.Gemma2PreTrainedModel": {
        (4, 54): "_check_and_enable_sdpa _supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 "
            "_supports_quantized_cache _supports_static_cache",
        (5, 25): "_is_stateful",
    },
    "models.gemma2.modeling_gemma2.Gemma2RotaryEmbedding": {
        (4, 48): "base dim max_position_embeddings",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.gemma3.modeling_gemma3.Gemma3DecoderLayer": {
        (4, 53): "is_sliding sliding_window",
        (5, 4): "attention_type",
    },
    "models.gemma3.modeling_gemma3.Gemma3ForConditionalGeneration": {
        (4, 52): "_update_causal_mask pad_token_id",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position",
        (5, 0): "language_model multi_modal_projector vision_tower",
        (5, 9): "_checkpoint_conversion_mapping",
        (5, 17): "accepts_loss_kwargs",
    },
    "models.gemma3.modeling_gemma3.Gemma3Model": {
        (4, 53): "_update_causal_mask",
        (5, 0): "pad_token_id",
        (5, 9): "_checkpoint_conversion_mapping",
    },
    "models.gemma3.modeling_gemma3.Gemma3PreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.gemma3.modeling_gemma3.Gemma3RotaryEmbedding": {
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "attention_scaling inv_freq original_inv_freq rope_init_fn",
    },
    "models.gemma3.modeling_gemma3.Gemma3TextModel": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
        (5, 0): "rotary_emb_local",
    },
    "models.glm.modeling_glm.GlmAttention": {
        (4, 48): "hidden_size num_heads num_key_value_heads",
    },
    "models.glm.modeling_glm.GlmModel": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.glm.modeling_glm.GlmPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.glm.modeling_glm.GlmRotaryEmbedding": {
        (4, 48): "base dim max_position_embeddings",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.glm4.modeling_glm4.Glm4Model": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.glm4.modeling_glm4.Glm4PreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.glm4.modeling_glm4.Glm4RotaryEmbedding": {
        (5, 0): "rope_init_fn",
    },
    "models.gpt2.modeling_gpt2.GPT2Attention": {
        (4, 48): "_attn _merge_heads _split_heads",
        (5, 0): "masked_bias prune_heads pruned_heads",
        (5, 2): "bias",
    },
    "models.gpt2.modeling_gpt2.GPT2DoubleHeadsModel": {
        (4, 54): "_reorder_cache",
        (5, 0): "deparallelize device_map model_parallel parallelize",
    },
    "models.gpt2.modeling_gpt2.GPT2FlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.gpt2.modeling_gpt2.GPT2LMHeadModel": {
        (4, 54): "_reorder_cache",
        (5, 0): "deparallelize device_map model_parallel parallelize",
    },
    "models.gpt2.modeling_gpt2.GPT2Model": {
        (4, 54): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
        (5, 0): "_prune_heads _supports_param_buffer_assignment deparallelize device_map first_device last_device "
            "model_parallel parallelize",
    },
    "models.gpt2.modeling_gpt2.GPT2PreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_static_cache",
        (5, 0): "is_parallelizable load_tf_weights",
    },
    "models.gpt_bigcode.modeling_gpt_bigcode.GPTBigCodeAttention": {
        (4, 54): "_attn _get_mask_value",
    },
    "models.gpt_bigcode.modeling_gpt_bigcode.GPTBigCodeFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.gpt_bigcode.modeling_gpt_bigcode.GPTBigCodeForCausalLM": {
        (4, 54): "_reorder_cache",
        (5, 4): "_get_initial_cache_position",
    },
    "models.gpt_bigcode.modeling_gpt_bigcode.GPTBigCodeModel": {
        (4, 57): "_use_flash_attention_2 _use_sdpa",
    },
    "models.gpt_bigcode.modeling_gpt_bigcode.GPTBigCodePreTrainedModel": {
        (4, 54): "_supports_flash_attn_2",
    },
    "models.gpt_neox.modeling_gpt_neox.GPTNeoXAttention": {
        (4, 45): "_init_rope",
        (4, 47): "_attn",
        (4, 49): "_attn_projections_and_rope _fa_peft_dtype_check _init_bias _merge_heads _split_heads bias "
            "hidden_size masked_bias norm_factor num_attention_heads rope_theta rotary_emb",
    },
    "models.gpt_neox.modeling_gpt_neox.GPTNeoXDynamicNTKScalingRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache cos_cached scaling_factor sin_cached",
    },
    "models.gpt_neox.modeling_gpt_neox.GPTNeoXFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
        (4, 47): "_flash_attn_uses_top_left_mask",
    },
    "models.gpt_neox.modeling_gpt_neox.GPTNeoXForCausalLM": {
        (4, 54): "_reorder_cache",
        (5, 14): "embed_out",
    },
    "models.gpt_neox.modeling_gpt_neox.GPTNeoXLinearScalingRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache cos_cached scaling_factor sin_cached",
    },
    "models.gpt_neox.modeling_gpt_neox.GPTNeoXModel": {
        (4, 42): "_use_flash_attention_2",
        (4, 49): "_attn_implementation",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.gpt_neox.modeling_gpt_neox.GPTNeoXPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.gpt_neox.modeling_gpt_neox.GPTNeoXRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache base cos_cached dim max_position_embeddings sin_cached",
        (4, 48): "rope_kwargs",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.gpt_neox.modeling_gpt_neox.GPTNeoXSdpaAttention": {
        (4, 47): "require_contiguous_qkv",
    },
    "models.gpt_oss.modeling_gpt_oss.GptOssDecoderLayer": {
        (5, 4): "attention_type",
    },
    "models.gpt_oss.modeling_gpt_oss.GptOssPreTrainedModel": {
        (5, 0): "_supports_flash_attention _supports_flex_attention",
    },
    "models.gpt_oss.modeling_gpt_oss.GptOssRotaryEmbedding": {
        (5, 0): "rope_init_fn",
    },
    "models.gptj.modeling_gptj.GPTJAttention": {
        (4, 45): "bias masked_bias",
        (5, 24): "_attn _get_embed_positions _merge_heads _split_heads attn_dropout embed_positions max_positions "
            "pos_embd_dim scale_attn",
    },
    "models.gptj.modeling_gptj.GPTJFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.gptj.modeling_gptj.GPTJForCausalLM": {
        (4, 54): "_reorder_cache",
        (5, 0): "deparallelize device_map model_parallel parallelize",
    },
    "models.gptj.modeling_gptj.GPTJModel": {
        (4, 57): "_use_flash_attention_2",
        (5, 0): "deparallelize device_map first_device last_device model_parallel parallelize",
        (5, 2): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.gptj.modeling_gptj.GPTJPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_quantized_cache _supports_static_cache",
        (5, 0): "_supports_param_buffer_assignment is_parallelizable",
    },
    "models.granite.modeling_granite.GraniteAttention": {
        (4, 48): "hidden_size num_heads num_key_value_heads",
    },
    "models.granite.modeling_granite.GraniteForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.granite.modeling_granite.GraniteModel": {
        (4, 48): "head_dim hidden_size max_position_embeddings num_heads rope_theta",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.granite.modeling_granite.GranitePreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.granite.modeling_granite.GraniteRotaryEmbedding": {
        (4, 48): "rope_kwargs",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.llama.modeling_llama.LlamaAttention": {
        (4, 38): "_shape",
        (4, 43): "_init_rope",
        (4, 48): "hidden_size max_position_embeddings num_heads num_key_value_heads rope_theta rotary_emb",
    },
    "models.llama.modeling_llama.LlamaDynamicNTKScalingRotaryEmbedding": {
        (4, 38): "_set_cos_sin_cache",
        (4, 41): "cos_cached sin_cached",
        (4, 43): "scaling_factor",
    },
    "models.llama.modeling_llama.LlamaFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.llama.modeling_llama.LlamaForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.llama.modeling_llama.LlamaLinearScalingRotaryEmbedding": {
        (4, 38): "_set_cos_sin_cache",
        (4, 41): "cos_cached sin_cached",
        (4, 43): "scaling_factor",
    },
    "models.llama.modeling_llama.LlamaModel": {
        (4, 38): "_use_flash_attention_2 _use_sdpa",
        (4, 39): "causal_mask",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.llama.modeling_llama.LlamaPreTrainedModel": {
        (4, 39): "causal_mask",
        (4, 41): "_reset_cache _setup_cache",
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.llama.modeling_llama.LlamaRotaryEmbedding": {
        (4, 38): "_set_cos_sin_cache",
        (4, 41): "_cos_cached _sin_cached cos_cached sin_cached",
        (4, 43): "base dim max_position_embeddings scaling_factor",
        (4, 48): "rope_kwargs",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.llama4.modeling_llama4.Llama4ForConditionalGeneration": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position",
    },
    "models.llama4.modeling_llama4.Llama4PreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_quantized_cache _supports_static_cache",
    },
    "models.llama4.modeling_llama4.Llama4TextDecoderLayer": {
        (4, 53): "use_chunked_attention",
        (5, 4): "attention_type",
    },
    "models.llama4.modeling_llama4.Llama4TextModel": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask "
            "create_chunked_attention_mask",
    },
    "models.llama4.modeling_llama4.Llama4TextRotaryEmbedding": {
        (4, 52): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.llava.modeling_llava.LlavaForConditionalGeneration": {
        (4, 49): "_merge_input_ids_with_image_features",
        (4, 52): "pad_token_id",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position",
        (4, 54): "_reorder_cache",
        (5, 0): "language_model multi_modal_projector vision_tower",
        (5, 9): "_checkpoint_conversion_mapping",
    },
    "models.llava.modeling_llava.LlavaModel": {
        (5, 9): "_checkpoint_conversion_mapping",
    },
    "models.llava.modeling_llava.LlavaPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_quantized_cache _supports_static_cache",
    },
    "models.mistral.modeling_mistral.MistralAttention": {
        (4, 42): "_shape",
        (4, 48): "hidden_size max_position_embeddings num_heads num_key_value_heads rope_theta rotary_emb",
    },
    "models.mistral.modeling_mistral.MistralFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.mistral.modeling_mistral.MistralForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.mistral.modeling_mistral.MistralModel": {
        (4, 48): "_attn_implementation",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.mistral.modeling_mistral.MistralPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.mistral.modeling_mistral.MistralRotaryEmbedding": {
        (4, 42): "_set_cos_sin_cache cos_cached sin_cached",
        (4, 48): "base dim max_position_embeddings",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.mixtral.modeling_mixtral.MixtralAttention": {
        (4, 48): "_shape hidden_size max_position_embeddings num_heads num_key_value_heads rope_theta rotary_emb",
    },
    "models.mixtral.modeling_mixtral.MixtralDecoderLayer": {
        (5, 0): "block_sparse_moe",
    },
    "models.mixtral.modeling_mixtral.MixtralFlashAttention2": {
        (4, 43): "_flash_attention_forward _flash_attn_uses_top_left_mask _upad_input",
    },
    "models.mixtral.modeling_mixtral.MixtralForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.mixtral.modeling_mixtral.MixtralModel": {
        (4, 48): "_attn_implementation",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.mixtral.modeling_mixtral.MixtralPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.mixtral.modeling_mixtral.MixtralRotaryEmbedding": {
        (4, 48): "_set_cos_sin_cache base cos_cached dim max_position_embeddings sin_cached",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.mixtral.modeling_mixtral.MixtralSparseMoeBlock": {
        (5, 0): "ffn_dim hidden_dim num_experts",
    },
    "models.mpt.modeling_mpt.MptForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.mpt.modeling_mpt.MptPreTrainedModel": {
        (5, 0): "_convert_to_mpt_cache",
    },
    "models.olmo.modeling_olmo.OlmoAttention": {
        (4, 48): "_init_rope hidden_size max_position_embeddings num_heads num_key_value_heads rope_theta "
            "rotary_emb",
    },
    "models.olmo.modeling_olmo.OlmoFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.olmo.modeling_olmo.OlmoForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.olmo.modeling_olmo.OlmoModel": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.olmo.modeling_olmo.OlmoPreTrainedModel": {
        (4, 41): "_reset_cache _setup_cache",
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.olmo.modeling_olmo.OlmoRotaryEmbedding": {
        (4, 41): "_cos_cached _sin_cached cos_cached sin_cached",
        (4, 48): "base dim max_position_embeddings scaling_factor",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.olmo2.modeling_olmo2.Olmo2Attention": {
        (4, 48): "_init_rope hidden_size max_position_embeddings num_heads num_key_value_heads rope_theta "
            "rotary_emb",
    },
    "models.olmo2.modeling_olmo2.Olmo2Model": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.olmo2.modeling_olmo2.Olmo2PreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.olmo2.modeling_olmo2.Olmo2RotaryEmbedding": {
        (4, 48): "base dim max_position_embeddings scaling_factor",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.opt.modeling_opt.OPTAttention": {
        (4, 49): "_shape is_decoder",
    },
    "models.opt.modeling_opt.OPTDecoder": {
        (4, 49): "_use_flash_attention_2 _use_sdpa",
        (5, 2): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.opt.modeling_opt.OPTForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.opt.modeling_opt.OPTPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_quantized_cache _supports_static_cache",
    },
    "models.opt.modeling_opt.OptFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.phi.modeling_phi.PhiAttention": {
        (4, 45): "_init_rope max_position_embeddings partial_rotary_factor",
        (4, 48): "hidden_size num_heads num_key_value_heads rope_theta rotary_emb",
    },
    "models.phi.modeling_phi.PhiDynamicNTKScalingRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache cos_cached scaling_factor sin_cached",
    },
    "models.phi.modeling_phi.PhiFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.phi.modeling_phi.PhiForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.phi.modeling_phi.PhiLinearScalingRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache cos_cached scaling_factor sin_cached",
    },
    "models.phi.modeling_phi.PhiModel": {
        (4, 48): "_use_flash_attention_2 _use_sdpa",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.phi.modeling_phi.PhiPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.phi.modeling_phi.PhiRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache base cos_cached dim max_position_embeddings sin_cached",
        (4, 48): "rope_kwargs",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.phi3.modeling_phi3.Phi3Attention": {
        (4, 48): "_init_rope hidden_size max_position_embeddings num_heads original_max_position_embeddings "
            "rope_scaling rope_theta rotary_emb",
    },
    "models.phi3.modeling_phi3.Phi3FlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.phi3.modeling_phi3.Phi3ForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.phi3.modeling_phi3.Phi3Model": {
        (4, 48): "_attn_implementation embed_dropout",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.phi3.modeling_phi3.Phi3PreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.phi3.modeling_phi3.Phi3RotaryEmbedding": {
        (4, 48): "base dim max_position_embeddings",
        (4, 51): "_dynamic_frequency_update _longrope_frequency_update long_inv_freq",
        (5, 0): "rope_init_fn",
    },
    "models.qwen2.modeling_qwen2.Qwen2Attention": {
        (4, 48): "hidden_size max_position_embeddings num_heads num_key_value_heads rope_theta rotary_emb",
    },
    "models.qwen2.modeling_qwen2.Qwen2DecoderLayer": {
        (5, 4): "attention_type",
    },
    "models.qwen2.modeling_qwen2.Qwen2FlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.qwen2.modeling_qwen2.Qwen2ForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.qwen2.modeling_qwen2.Qwen2Model": {
        (4, 48): "_attn_implementation",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.qwen2.modeling_qwen2.Qwen2PreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.qwen2.modeling_qwen2.Qwen2RotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache base cos_cached dim max_position_embeddings sin_cached",
        (4, 48): "rope_kwargs",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.qwen2_5_vl.modeling_qwen2_5_vl.Qwen2_5_VLAttention": {
        (5, 0): "rope_scaling rotary_emb",
    },
    "models.qwen2_5_vl.modeling_qwen2_5_vl.Qwen2_5_VLDecoderLayer": {
        (5, 4): "attention_type",
    },
    "models.qwen2_5_vl.modeling_qwen2_5_vl.Qwen2_5_VLForConditionalGeneration": {
        (4, 52): "get_rope_index rope_deltas",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position",
        (5, 0): "language_model visual",
        (5, 9): "_checkpoint_conversion_mapping",
        (5, 18): "_get_image_nums_and_video_nums",
    },
    "models.qwen2_5_vl.modeling_qwen2_5_vl.Qwen2_5_VLModel": {
        (4, 52): "_attn_implementation _prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask "
            "embed_tokens layers norm padding_idx rotary_emb",
        (5, 9): "_checkpoint_conversion_mapping",
    },
    "models.qwen2_5_vl.modeling_qwen2_5_vl.Qwen2_5_VLPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_static_cache",
    },
    "models.qwen2_5_vl.modeling_qwen2_5_vl.Qwen2_5_VLRotaryEmbedding": {
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.qwen2_5_vl.modeling_qwen2_5_vl.Qwen2_5_VLTextModel": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.qwen2_moe.modeling_qwen2_moe.Qwen2MoeAttention": {
        (5, 0): "hidden_size max_position_embeddings num_heads num_key_value_heads rope_theta rotary_emb",
    },
    "models.qwen2_moe.modeling_qwen2_moe.Qwen2MoeFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.qwen2_moe.modeling_qwen2_moe.Qwen2MoeForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.qwen2_moe.modeling_qwen2_moe.Qwen2MoeModel": {
        (5, 0): "_attn_implementation _prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.qwen2_moe.modeling_qwen2_moe.Qwen2MoePreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2",
    },
    "models.qwen2_moe.modeling_qwen2_moe.Qwen2MoeRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache base cos_cached dim max_position_embeddings sin_cached",
        (4, 48): "rope_kwargs",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.qwen2_moe.modeling_qwen2_moe.Qwen2MoeSparseMoeBlock": {
        (5, 0): "norm_topk_prob num_experts top_k",
    },
    "models.qwen2_vl.modeling_qwen2_vl.Qwen2VLAttention": {
        (4, 49): "max_position_embeddings rope_theta",
        (5, 0): "rope_scaling rotary_emb",
    },
    "models.qwen2_vl.modeling_qwen2_vl.Qwen2VLDecoderLayer": {
        (5, 4): "attention_type",
    },
    "models.qwen2_vl.modeling_qwen2_vl.Qwen2VLForConditionalGeneration": {
        (4, 47): "padding_side",
        (4, 52): "get_rope_index rope_deltas",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position",
        (5, 0): "language_model visual",
        (5, 9): "_checkpoint_conversion_mapping",
        (5, 18): "_get_image_nums_and_video_nums",
    },
    "models.qwen2_vl.modeling_qwen2_vl.Qwen2VLModel": {
        (4, 52): "_attn_implementation _prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask "
            "embed_tokens layers norm padding_idx rotary_emb",
        (5, 9): "_checkpoint_conversion_mapping",
    },
    "models.qwen2_vl.modeling_qwen2_vl.Qwen2VLPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_static_cache",
    },
    "models.qwen2_vl.modeling_qwen2_vl.Qwen2VLRotaryEmbedding": {
        (4, 49): "rope_kwargs",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.qwen2_vl.modeling_qwen2_vl.Qwen2VLTextModel": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.qwen3.modeling_qwen3.Qwen3DecoderLayer": {
        (5, 4): "attention_type",
    },
    "models.qwen3.modeling_qwen3.Qwen3Model": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.qwen3.modeling_qwen3.Qwen3PreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.qwen3.modeling_qwen3.Qwen3RotaryEmbedding": {
        (5, 0): "rope_init_fn",
    },
    "models.qwen3_moe.modeling_qwen3_moe.Qwen3MoeModel": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.qwen3_moe.modeling_qwen3_moe.Qwen3MoePreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.qwen3_moe.modeling_qwen3_moe.Qwen3MoeRotaryEmbedding": {
        (5, 0): "rope_init_fn",
    },
    "models.qwen3_moe.modeling_qwen3_moe.Qwen3MoeSparseMoeBlock": {
        (5, 0): "norm_topk_prob num_experts top_k",
    },
    "models.stablelm.modeling_stablelm.StableLmAttention": {
        (4, 45): "_init_rope max_position_embeddings partial_rotary_factor",
        (5, 0): "rope_theta rotary_emb",
    },
    "models.stablelm.modeling_stablelm.StableLmDynamicNTKScalingRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache cos_cached scaling_factor sin_cached",
    },
    "models.stablelm.modeling_stablelm.StableLmFlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.stablelm.modeling_stablelm.StableLmForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.stablelm.modeling_stablelm.StableLmLinearScalingRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache cos_cached scaling_factor sin_cached",
    },
    "models.stablelm.modeling_stablelm.StableLmModel": {
        (5, 2): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.stablelm.modeling_stablelm.StableLmPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_quantized_cache _supports_static_cache",
    },
    "models.stablelm.modeling_stablelm.StableLmRotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache base cos_cached dim max_position_embeddings sin_cached",
        (4, 48): "rope_kwargs",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.starcoder2.modeling_starcoder2.Starcoder2Attention": {
        (4, 45): "max_position_embeddings",
        (4, 48): "hidden_size num_heads num_key_value_heads rope_theta rotary_emb use_bias",
    },
    "models.starcoder2.modeling_starcoder2.Starcoder2FlashAttention2": {
        (4, 43): "_flash_attention_forward _upad_input",
    },
    "models.starcoder2.modeling_starcoder2.Starcoder2ForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.starcoder2.modeling_starcoder2.Starcoder2Model": {
        (4, 48): "_attn_implementation",
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
    },
    "models.starcoder2.modeling_starcoder2.Starcoder2PreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_flash_attn_3 _supports_quantized_cache "
            "_supports_static_cache",
    },
    "models.starcoder2.modeling_starcoder2.Starcoder2RotaryEmbedding": {
        (4, 45): "_set_cos_sin_cache base cos_cached dim max_position_embeddings sin_cached",
        (4, 48): "rope_kwargs",
        (4, 51): "_dynamic_frequency_update",
        (5, 0): "rope_init_fn",
    },
    "models.t5.modeling_t5.T5Attention": {
        (5, 0): "prune_heads pruned_heads",
    },
    "models.t5.modeling_t5.T5ForConditionalGeneration": {
        (4, 54): "_reorder_cache",
        (5, 0): "_tie_weights deparallelize device_map model_parallel parallelize",
    },
    "models.t5.modeling_t5.T5Model": {
        (5, 0): "_prune_heads _tie_weights deparallelize device_map model_parallel parallelize",
    },
    "models.t5.modeling_t5.T5PreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_quantized_cache _supports_static_cache",
        (5, 0): "is_parallelizable load_tf_weights",
    },
    "models.t5.modeling_t5.T5Stack": {
        (5, 0): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask deparallelize "
            "device_map first_device last_device model_parallel parallelize",
    },
    "models.whisper.modeling_whisper.WhisperAttention": {
        (4, 52): "_shape",
    },
    "models.whisper.modeling_whisper.WhisperDecoder": {
        (4, 53): "_prepare_4d_causal_attention_mask_with_cache_position _update_causal_mask",
        (4, 57): "_use_flash_attention_2 _use_sdpa",
    },
    "models.whisper.modeling_whisper.WhisperFlashAttention2": {
        (4, 43): "_flash_attention_forward _reshape _upad_input",
    },
    "models.whisper.modeling_whisper.WhisperForCausalLM": {
        (4, 54): "_reorder_cache",
    },
    "models.whisper.modeling_whisper.WhisperForConditionalGeneration": {
        (4, 52): "_reorder_cache",
    },
    "models.whisper.modeling_whisper.WhisperPreTrainedModel": {
        (4, 54): "_supports_cache_class _supports_flash_attn_2 _supports_static_cache",
    },
}

# The attention classes for one backend, by their first minor and the first without them.
BACKEND_CLASSES: dict[tuple[tuple[int, int], tuple[int, int]], str] = {
    ((4, 37), (4, 48)): "LlamaFlashAttention2 LlamaSdpaAttention MistralFlashAttention2 MistralSdpaAttention "
        "MixtralFlashAttention2 MixtralSdpaAttention PhiFlashAttention2 Qwen2FlashAttention2 "
        "Qwen2SdpaAttention",
    ((4, 37), (4, 49)): "GPTNeoXFlashAttention2",
    ((4, 37), (4, 52)): "OptFlashAttention2",
    ((4, 37), (4, 53)): "BartFlashAttention2 BartSdpaAttention MBartFlashAttention2 WhisperFlashAttention2 "
        "WhisperSdpaAttention",
    ((4, 37), (4, 54)): "GPTBigCodeFlashAttention2 GPTBigCodeSdpaAttention",
    ((4, 37), (5, 0)): "DistilBertFlashAttention2",
    ((4, 37), (5, 25)): "FalconFlashAttention2",
    ((4, 38), (4, 48)): "GemmaFlashAttention2 GemmaSdpaAttention",
    ((4, 38), (5, 0)): "StableLmFlashAttention2",
    ((4, 39), (4, 48)): "CohereFlashAttention2 CohereSdpaAttention PhiSdpaAttention Starcoder2FlashAttention2 "
        "Starcoder2SdpaAttention",
    ((4, 39), (5, 0)): "StableLmSdpaAttention",
    ((4, 39), (5, 24)): "GPTJFlashAttention2",
    ((4, 40), (4, 48)): "GPT2FlashAttention2 OlmoFlashAttention2 OlmoSdpaAttention",
    ((4, 40), (4, 51)): "Idefics2PerceiverFlashAttention2 Idefics2VisionFlashAttention2",
    ((4, 40), (4, 53)): "M2M100FlashAttention2 MusicgenFlashAttention2 MusicgenMelodyFlashAttention2 "
        "MusicgenMelodySdpaAttention MusicgenSdpaAttention",
    ((4, 40), (5, 0)): "DbrxFlashAttention2 DbrxSdpaAttention JambaFlashAttention2 JambaSdpaAttention "
        "Qwen2MoeFlashAttention2 Qwen2MoeSdpaAttention",
    ((4, 40), (5, 13)): "RecurrentGemmaSdpaAttention",
    ((4, 41), (4, 42)): "ViTHybridSdpaAttention",
    ((4, 41), (4, 48)): "Phi3FlashAttention2 Phi3SdpaAttention",
    ((4, 41), (4, 50)): "ASTSdpaAttention DeiTSdpaAttention ViTMAESdpaAttention ViTMSNSdpaAttention "
        "ViTSdpaAttention VideoMAESdpaAttention YolosSdpaAttention",
    ((4, 41), (4, 53)): "Data2VecAudioFlashAttention2 Data2VecAudioSdpaAttention HubertFlashAttention2 "
        "HubertSdpaAttention SEWFlashAttention2 SEWSdpaAttention UniSpeechFlashAttention2 "
        "UniSpeechSatFlashAttention2 UniSpeechSatSdpaAttention UniSpeechSdpaAttention "
        "Wav2Vec2FlashAttention2 Wav2Vec2SdpaAttention",
    ((4, 41), (5, 0)): "JetMoeFlashAttention2 JetMoeSdpaAttention",
    ((4, 42), (4, 48)): "GPT2SdpaAttention Gemma2FlashAttention2 Gemma2SdpaAttention",
    ((4, 42), (4, 49)): "GPTNeoXSdpaAttention",
    ((4, 43), (4, 51)): "SiglipFlashAttention2 SiglipSdpaAttention",
    ((4, 43), (4, 52)): "CLIPFlashAttention2 CLIPSdpaAttention ChameleonFlashAttention2 ChameleonSdpaAttention",
    ((4, 44), (5, 13)): "NemotronFlashAttention2 NemotronSdpaAttention",
    ((4, 45), (4, 48)): "GraniteFlashAttention2 GraniteSdpaAttention",
    ((4, 45), (4, 50)): "Dinov2SdpaAttention",
    ((4, 45), (4, 52)): "GraniteMoeFlashAttention2 GraniteMoeSdpaAttention MllamaTextCrossSdpaAttention "
        "MllamaTextSelfSdpaAttention MllamaVisionSdpaAttention",
    ((4, 45), (4, 53)): "BioGptSdpaAttention M2M100SdpaAttention MBartSdpaAttention Qwen2AudioFlashAttention2 "
        "Qwen2AudioSdpaAttention Qwen2VLFlashAttention2 Qwen2VLSdpaAttention "
        "VisionFlashAttention2 VisionSdpaAttention",
    ((4, 45), (5, 0)): "AlbertSdpaAttention OlmoeFlashAttention2 OlmoeSdpaAttention",
    ((4, 45), (5, 13)): "MimiFlashAttention2 MimiSdpaAttention",
    ((4, 46), (4, 48)): "GlmFlashAttention2 GlmSdpaAttention ZambaFlashAttention2 ZambaSdpaAttention",
    ((4, 46), (4, 50)): "VivitSdpaAttention",
    ((4, 46), (4, 51)): "Idefics3VisionFlashAttention2",
    ((4, 46), (4, 52)): "OPTSdpaAttention",
    ((4, 46), (5, 0)): "DistilBertSdpaAttention PhimoeFlashAttention2 PhimoeSdpaAttention",
    ((4, 46), (5, 13)): "MoshiFlashAttention2 MoshiSdpaAttention",
    ((4, 47), (4, 48)): "Olmo2FlashAttention2 Olmo2SdpaAttention",
    ((4, 47), (4, 50)): "IJepaSdpaAttention",
    ((4, 48), (4, 50)): "Dinov2WithRegistersSdpaAttention",
    ((4, 48), (4, 54)): "SamSdpaAttention",
    ((4, 48), (5, 13)): "DiffLlamaFlashAttention2 DiffLlamaSdpaAttention",
    ((4, 49), (4, 52)): "GraniteMoeSharedFlashAttention2 GraniteMoeSharedSdpaAttention",
    ((4, 49), (4, 53)): "Qwen2_5_VLFlashAttention2 Qwen2_5_VLSdpaAttention Qwen2_5_VLVisionFlashAttention2 "
        "Qwen2_5_VLVisionSdpaAttention",
    ((4, 50), (4, 51)): "Siglip2FlashAttention2 Siglip2SdpaAttention SmolVLMVisionFlashAttention2",
    ((4, 52), (4, 53)): "Qwen2_5OmniAudioFlashAttention2 Qwen2_5OmniAudioSdpaAttention Qwen2_5OmniFlashAttention2 "
        "Qwen2_5OmniSdpaAttention Qwen2_5OmniVisionFlashAttention2 Qwen2_5OmniVisionSdpaAttention",
    ((4, 52), (4, 54)): "SamHQSdpaAttention",
    ((4, 52), (4, 56)): "EsmFlashAttention2",
    ((4, 53), (5, 13)): "KyutaiSpeechToTextFlashAttention2 KyutaiSpeechToTextSdpaAttention",
    ((4, 54), (4, 56)): "EvollaSaProtFlashAttention2",
}
