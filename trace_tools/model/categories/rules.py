"""Which kernel and which op belongs to which category. The first rule that fits decides. See `words` for the notation.

A rule sees a kernel's namespaces and function, and the template arguments of generic kernels such as
`cutlass::device_kernel`. The order runs from the specific to the general: a kernel of attention or of a convolution
is often a matrix product by name too. Communication is settled before any of this.
"""

from __future__ import annotations

from trace_tools.model.categories.words import Rule

_INDUCTOR_TEMPLATE = "^triton_tem"
_INDUCTOR_POINTWISE = "^triton_poi"
_INDUCTOR_REDUCTION = "^triton_red ^triton_per ^triton_spl ^triton_mix"
_NORMS = "*layernorm* *rmsnorm* *batchnorm* *groupnorm* layer_norm* rms_norm* batch_norm* group_norm* instance_norm"

KERNEL_RULES = (
    # Inductor names a kernel after all the ops near it, so its kind comes first: `triton_poi_fused_addmm_relu` is
    # what follows a matrix product, and is none itself.
    Rule("attention", "*attention*", given=_INDUCTOR_TEMPLATE),
    Rule("convolution", "convolution", given=_INDUCTOR_TEMPLATE),
    Rule("gemm", _INDUCTOR_TEMPLATE),
    Rule("normalization", f"{_NORMS} rsqrt var_mean", given=_INDUCTOR_REDUCTION),
    Rule("reduction", _INDUCTOR_REDUCTION),
    Rule("normalization", "batch_norm group_norm", given=_INDUCTOR_POINTWISE),
    Rule("elementwise", "all_gather reduce_scatter", given=_INDUCTOR_POINTWISE),
    Rule("indexing", "embedding index_put index_add gather scatter", given=_INDUCTOR_POINTWISE),
    Rule("elementwise", f"{_INDUCTOR_POINTWISE} ^triton_unk"),
    Rule("elementwise", "^triton$ ^triton_0d* ^triton_01*"),  # before its kernels had names of their own
    Rule("optimizer", "^triton_for"),
    # ATen's generic kernels, by their functor
    Rule("reduction", "^reduce_kernel", given="^native"),
    Rule("copy", "copy* ^copy_functor", given="multi_tensor_apply"),
    Rule("reduction", "lp_norm* lp_max* l2_norm* l2norm* max_norm", given="multi_tensor_apply"),
    Rule("optimizer", "multi_tensor_apply amp_update_scale"),
    Rule("sampling", "exponential_kernel", given="^distribution"),
    Rule("elementwise", "^distribution"),
    Rule("indexing", "index_elementwise scatter_gather"),
    Rule("copy", "direct_copy copy_kernel_cuda", given="elementwise_kernel"),
    Rule("normalization", _NORMS, given="elementwise_kernel"),
    Rule("elementwise", "elementwise_kernel", given="^native ^elementwise_kernel_with_index"),
    # Mixtures of experts: routing, the experts' products, and putting the tokens back in order
    Rule("moe", "*moe* expert* ^deepep ep_scatter ep_gather pre_reorder post_reorder src2dst"),  # vLLM, SGLang, AITER
    Rule("moe", "topk_gating* topk_softmax* topksoftmax* topk_sigmoid grouped_topk group_topk routing* router*"),
    Rule("moe", "matmul_ogs finalize_matmul bitmatrix ^topk_forward ^topk_backward"),  # Triton's own
    Rule("moe", "dyn_batch dyn_b expand_input_rows shuffle_input_rows do_activation_kernel"),  # TensorRT-LLM's
    Rule("moe", "unpermute sort_chunks row_id_map shuffle_mul_sum shuffle_rows"),  # Transformer Engine's, SGLang's
    Rule("moe", "^bmm_e2m1 ^bmm_e4m3 ^bmm_mx ^bmm_bfloat16"),
    Rule("moe", "compute_problem_sizes compute_arg_sorts group_gemm_starts strides_tma_warp_specialized"),
    # Attention, with the upkeep of its cache, and the recurrent layers that stand in for it
    Rule("attention", "*attention* *attn* *fmha* *sdpa* mha mla mqa gqa xqa flash ^pytorch_flash flashmla"),
    Rule("attention", "batch_prefill batch_decode single_prefill single_decode merge_state* paged_kv"),  # FlashInfer
    Rule("attention", "kvcache kv_cache kv_indices kv_buffer kv_splits and_cache gather_cache slot_mapping*"),
    Rule("attention", "^reduce_segments ^pa ^fwd_kernel ^fwd_grouped_kernel ^bwd_kernel ^bwd_preprocess"),  # Triton's
    Rule("attention", "dkdv dk_dv split_kv *mla_decode* *mla_prefill*"),  # CuTe's DSL joins words with no break
    Rule("attention", "dot_do_o convert_dq qkv_tma_setup transform_bias_rescale_qkv"),  # cuDNN, ATen
    Rule("attention", "selective_scan selective_state chunk_scan chunk_state chunk_cumsum state_passing bmm_chunk"),
    Rule("attention", "*mamba* ssm ssd delta_rule gdn kda fused_recurrent chunk_fwd chunk_bwd chunk_gla recompute_w_u"),
    Rule("attention", "chunk_local_cumsum chunk_scaled_dot solve_tril inverse_kernel indexer causal_conv1d"),
    Rule("attention", "retention rwkv* nsa moba ^fwd_diag_kernel"),
    # SageAttention quantises its inputs in kernels of its own. SpargeAttention builds on it.
    Rule("attention", "^quant_int8kernel ^transpose_pad_permute_kernel ^mean_scale_kernel ^sub_mean_kernel"),
    Rule("attention", "^quant_per_block_int8 ^quant_query_per_thread ^quant_key_per_thread pool_sim block_map_to_lut"),
    Rule("attention", "^natten fna fna1d fna2d fna3d attend_ker attend_prep"),  # NATTEN, ThunderKittens
    Rule("attention", "^split_k_reduce$ ms_deformable ^thd"),  # xFormers, Deformable DETR, Transformer Engine
    # The norms of cuDNN and MIOpen, before the rest of those libraries is taken for convolutions
    Rule("normalization", "bn_fw bn_bw bn_fwd bn_bwd"),
    Rule("normalization", f"{_NORMS} ln_fwd ln_bwd", given="*cudnn* ^mi_open ^miopen*"),
    Rule("reduction", "*pool* softmax* soft_max", given="*cudnn* *xmma* ^mi_open ^miopen* ^mlo"),
    Rule("elementwise", "op_generic_tensor op_tensor* activation* active", given="*cudnn* ^mi_open"),
    # Convolutions, with the changes of layout that they need
    Rule("convolution", "conv conv1d* conv2d* conv3d* convolve* convolution* depthwise* *winograd*"),
    Rule("convolution", "fprop* dgrad* wgrad* implicit_gemm *cudnn* nchw_to_nhwc nhwc_to_nchw nhwc_add_padding"),
    Rule("convolution", "im2col* col2im* vol2col vol2im fft2d* flip_filter pointwise_mult_and_sum_complex"),
    Rule("convolution", "^igemm_fwd ^igemm_bwd ^igemm_wrw ^miopen* ^mi_open ^batched_transpose ^sub_tensor_op"),
    Rule("convolution", "nhwc_tonchw nchw_tonhwc ^compute_offsets_kernel"),  # TensorRT
    Rule("convolution", "^im2d2* ^col2* ^transpose_nchw* ^transpose_cnhw* ^transpose_packed"),
    Rule("convolution", "xdlops_bwd_weight xdlops_bwd_data"),
    # DeepGEMM's and Marlin's kernels that only prepare weights or scales serve the products too.
    Rule("gemm", "*gemm* *gemv* *matmul* *flatmm* mm bmm addmm spmm *xmma* ^nvjet ^cijk ^cublas* ^rocblas* ^hipblas*"),
    Rule("gemm", "split_kreduce splitk* split_k ^epilogue::impl ^dot_kernel reduce_1block ^scal_kernel post_gsu*"),
    Rule("gemm", "*marlin* ^machete ^awq ^gptq ^allspark ^wv_split* ^wv_splt* mul_mat* lora* sgmv bgmv ^magma"),
    Rule("optimizer", "adam* sgd* lamb adagrad* adafactor lion rmsprop muon optimizer*", given="^fused ^k_optimizer*"),
    Rule("optimizer", "^adam* ^sgd* ^lamb ^k_optimizer*"),
    Rule("sampling", "renorm_prob* renorm_rows"),
    Rule("normalization", f"{_NORMS} *norm norm ln_fwd ln_bwd rowwise_moments gamma_beta* fused_params"),
    Rule("normalization", "internal_gradients grad_gamma_beta cu_compute_grad_input"),  # ATen, Apex
    Rule("sampling", "sampling sampler sample multinomial top_p topp top_k topk *topk min_p gumbel penalt*"),
    Rule("sampling", "logprob* log_probs logit_bias temperature token_bitmask rejection speculative eagle draft"),
    Rule("sampling", "verify_tree build_tree future_token_ids bad_words"),
    # Rotary embeddings look nothing up, and `reduce` in a loss's name is an option.
    Rule("elementwise", "rotary* rope* mrope* act_and_mul *silu* *gelu* *swiglu* *geglu* *relu* activation* glu"),
    Rule("indexing", "embedding* embs gather* scatter* index* indices *permut* searchsorted bucketize jagged"),
    Rule("indexing", "compute_grad_weight partial_segment* partials_per_segment offsets_range recat"),
    Rule("indexing", "req_to_token block_table* alloc_extend alloc_decode masked_select nonzero unique* roll flip"),
    Rule("reduction", "softmax* soft_max reduce* reduction* sum mean argmax argmin amax absmax cumsum scan *sort*"),
    Rule("reduction", "*pool* adaptive* loss* nll* cross_entropy logsumexp histogram* lpnorm_cleanup lpmax_cleanup"),
    Rule("reduction", "^cub ^rocprim ^thrust"),
    Rule("copy", "copy memcpy* memset* cat concat* transpose* ^amd_rocclr pad* reflection_pad* replication_pad*"),
    Rule("elementwise", "*elementwise* *elemwise* *pointwise* *quant* cvt cast convert* fill* dropout upsample*"),
    Rule("elementwise", "add mul sub div scale bias sigmoid tanh clamp arange triu tril mask* hadamard grid_sampler"),
    Rule(
        "elementwise", "to_float float_to fp8* lstm_cell gru_cell elem_wise swizzle act philox position* unary binary"
    ),
)

#: Words that are weak evidence, for the engines' many small kernels. Only what no other rule fits goes by them.
LAST_RULES = (
    Rule("gemm", "linear streamk"),
    Rule("moe", "route routed eplb"),
    Rule("sampling", "verify logits bitmask sampled greedy ngram accept"),
    Rule("attention", "decode prefill extend kv qkv qk swa page* lse *kda* *ssm"),
)

#: For ops of the `aten` namespace. One that is not here leaves the choice to its kernel's name, and an op of any other
#: namespace is read as a kernel's name is.
ATEN_RULES = (
    Rule("attention", "attention"),
    Rule("convolution", "conv conv1d conv2d conv3d convolution"),
    Rule("gemm", "mm bmm addmm baddbmm addbmm mv addmv dot vdot matmul ^linear"),
    Rule("normalization", _NORMS),
    Rule("copy", "^copy ^foreach_copy ^cat ^stack ^clone ^contiguous ^to_copy"),
    Rule("reduction", "^foreach_norm ^foreach_max"),
    Rule("optimizer", "^foreach fused_adam* fused_sgd fused_adagrad"),
    Rule("sampling", "^multinomial ^topk ^exponential"),
    Rule("indexing", "embedding ^index ^gather ^scatter ^take ^put ^masked_select ^masked_scatter ^nonzero unique*"),
    Rule("reduction", "softmax ^sum ^mean ^var ^std norm ^sort ^cumsum ^argmax ^argmin ^amax ^amin nll_loss* pool*"),
)
