"""Ops whose time is set by the bytes that they move. They hold no matrix product, so no FLOPs.

Only the ops listed here are memory-bound. The lists come from the tags `pointwise` and `reduction`
of PyTorch 2.13, from reading its other ATen and prims ops, and from public traces. To add an op,
put its name in the list whose function in `traffic` describes what it reads and writes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from treering.ops.calls import FREE_OPS, OpCall, aten, prims
from treering.ops.families import traffic
from treering.ops.work import Formula


@dataclass(frozen=True)
class MemoryBound:
    count_bytes: Callable[[OpCall], int]

    def flops(self, call: OpCall) -> int:
        return 0

    def bytes(self, call: OpCall) -> int:
        return self.count_bytes(call)


FORMULAS: dict[str, Formula] = {}


def _add(count_bytes: Callable[[OpCall], int], *name_lists: Iterable[str]) -> None:
    for names in name_lists:
        for name in names:
            if name in FORMULAS:
                raise ValueError(f"{name} is listed twice")
            FORMULAS[name] = MemoryBound(count_bytes)


def _variants(template: str, parts: str) -> list[str]:
    """The names of ATen ops that differ in one part, which takes the place of {}."""
    return [f"aten::{template.format(part)}" for part in parts.split()]


def _with_backward(names: list[str]) -> list[str]:
    return names + [f"{name}_backward" for name in names]


# Pointwise ops and activations.
_ATEN_AND_PRIMS_POINTWISE = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor
    ceil clone conj_physical cos cosh digamma div erf erfc exp exp2 expm1 floor fmax fmin fmod gcd
    hypot igamma igammac lgamma log log10 log1p log2 maximum minimum mul neg nextafter pow
    reciprocal remainder round rsqrt sign sin sinh sqrt sub tan tanh trunc where
"""
_add(
    traffic.pointwise,
    aten(_ATEN_AND_PRIMS_POINTWISE),
    prims(_ATEN_AND_PRIMS_POINTWISE),
    aten("""
        __and__ __iand__ __ilshift__ __ior__ __irshift__ __ixor__ __lshift__ __or__ __rshift__
        __xor__ _add_relu _conj_physical _masked_scale absolute addcdiv addcmul angle arccos arccosh
        arcsin arcsinh arctan arctan2 arctanh bitwise_left_shift bitwise_right_shift clamp
        clamp_max clamp_min clip copysign deg2rad divide erfinv fix floor_divide frac heaviside i0
        lcm ldexp lerp logaddexp logaddexp2 masked_fill multiply mvlgamma nan_to_num
        native_dropout_backward negative polygamma rad2deg rsub sgn sinc square subtract
        true_divide xlogy celu log_sigmoid log_sigmoid_backward relu relu6 rrelu selu
    """),
    _with_backward(
        aten("""
            elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logit mish sigmoid silu
            softplus softshrink threshold
        """)
    ),
    aten(
        "tanh_backward infinitely_differentiable_gelu_backward _dirichlet_grad _standard_gamma_grad"
    ),
    _variants(
        "special_{}",
        """
        airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 digamma entr erf erfc erfcx erfinv exp2
        expit expm1 gammainc gammaincc gammaln hermite_polynomial_h hermite_polynomial_he i0 i0e i1
        i1e laguerre_polynomial_l legendre_polynomial_p log1p log_ndtr logit modified_bessel_i0
        modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 multigammaln ndtr ndtri polygamma
        psi round scaled_modified_bessel_k0 scaled_modified_bessel_k1 sinc spherical_bessel_j0
        xlog1py xlogy zeta
        """,
    ),
    _variants("special_chebyshev_polynomial_{}", "t u v w"),
    _variants("special_shifted_chebyshev_polynomial_{}", "t u v w"),
    prims("""
        bessel_i0 bessel_i0e bessel_i1 bessel_i1e bessel_j0 bessel_j1 cbrt erf_inv erfcx fma ndtri
        shift_left shift_right_arithmetic spherical_bessel_j0 zeta
    """),
)
_add(
    traffic.comparison,
    aten("""
        eq ge gt le lt ne greater greater_equal less less_equal not_equal isclose isfinite isinf
        isnan isneginf isposinf isreal logical_and logical_not logical_or logical_xor signbit
    """),
    prims("eq ge gt le lt ne isfinite signbit"),
)
_add(
    traffic.inputs_and_output,
    aten("""
        addr bucketize complex dequantize float_power frexp ger glu glu_backward kron
        log_sigmoid_forward native_dropout _fused_dropout one_hot outer polar prelu _prelu_kernel
        _prelu_kernel_backward rrelu_with_noise rrelu_with_noise_backward
        rrelu_with_noise_functional _amp_update_scale _assert_async _functional_assert_async
        _fake_quantize_per_tensor_affine_cachemask_tensor_qparams cross int_repr vander
        _transform_bias_rescale_qkv _philox_key_fold_in _philox_key_split multinomial
    """),
    _variants("quantize_per_{}", "channel tensor tensor_dynamic"),
    _variants("fake_quantize_per_{}_affine", "channel tensor"),
    _with_backward(_variants("fake_quantize_per_{}_affine_cachemask", "channel tensor")),
    _with_backward(_variants("_fake_quantize_learnable_per_{}_affine", "channel tensor")),
    prims("frexp inductor_cvt_e8m0_rceil"),
)

# Reductions. Those in the first list take a list of dimensions.
_add(
    traffic.reduction,
    aten("amax amin logsumexp mean nanmean nansum norm std sum var"),
    aten("linalg_vector_norm linalg__powsum"),
    prims("amax amin prod sum var"),
)
_add(
    traffic.inputs_and_output,
    aten("""
        all allclose aminmax _aminmax any argmax argmin bincount cosine_similarity count_nonzero
        cummax cummin diff dist equal frobenius_norm histc _is_all_true _is_any_true linalg_norm
        max min pairwise_distance prod segment_reduce _segment_reduce_backward special_logsumexp
        std_mean sum_to_size trace var_mean norm_except_dim hash_tensor gradient trapezoid trapz
        cumulative_trapezoid _cummax_helper _cummin_helper cummaxmin_backward
    """),
    prims("prepare_softmax_online xor_sum"),
)

# Norms, softmax and scans. The first input is as large as the main output.
_add(
    traffic.same_shape,
    aten("""
        batch_norm batch_norm_backward batch_norm_backward_elemt batch_norm_elemt
        _batch_norm_impl_index _batch_norm_impl_index_backward _batch_norm_no_update
        _batch_norm_with_update _batch_norm_with_update_functional _native_batch_norm_legit
        _native_batch_norm_legit_functional _native_batch_norm_legit_no_training group_norm
        instance_norm layer_norm renorm rms_norm _weight_norm
        softmax _softmax _softmax_backward_data _safe_softmax special_softmax
        log_softmax _log_softmax _log_softmax_backward_data special_log_softmax
        cumprod cumsum logcumsumexp _logcumsumexp tril triu cumprod_backward
        quantized_batch_norm _weight_norm_differentiable_backward
    """),
    _with_backward(
        aten("""
            cudnn_batch_norm miopen_batch_norm native_batch_norm native_group_norm
            native_layer_norm _fused_rms_norm _weight_norm_interface _masked_softmax
        """)
    ),
)
_add(
    traffic.inputs_and_output,
    _variants(
        "batch_norm_{}", "backward_reduce gather_stats gather_stats_with_counts stats update_stats"
    ),
)

# Losses.
_add(
    traffic.inputs_and_output,
    aten("binary_cross_entropy_with_logits cross_entropy_loss kl_div"),
    _variants("{}_loss", "cosine_embedding hinge_embedding l1 margin_ranking poisson_nll"),
    _variants("{}_loss", "multilabel_margin triplet_margin"),
    aten("multilabel_margin_loss_forward multilabel_margin_loss_backward"),
    _with_backward(aten("binary_cross_entropy")),
    _with_backward(_variants("{}_loss", "huber mse multi_margin smooth_l1 soft_margin")),
)
_add(
    traffic.unknown_traffic,  # They read only the scores of the target classes.
    aten("nll_loss nll_loss_nd nll_loss_forward nll_loss2d nll_loss2d_forward"),
)
_add(traffic.output_only, aten("nll_loss_backward nll_loss2d_backward"))

# Copies.
_add(traffic.conversion, aten("_to_copy"), prims("convert_element_type"))
_add(traffic.inputs_once, aten("_copy_from _copy_from_and_resize"))
_add(
    traffic.overwrite,
    aten("""
        copy fill zero cauchy exponential geometric log_normal normal_functional
        random uniform
    """),
    prims("copy_to fill"),
)
_add(
    traffic.rearrangement,
    aten("""
        cat concat concatenate stack _stack column_stack dstack hstack row_stack vstack _chunk_cat
        flatten_dense_tensors flip fliplr flipud roll rot90 channel_shuffle native_channel_shuffle
        pixel_shuffle pixel_unshuffle _pin_memory _reshape_copy _conj_copy _neg_view_copy
    """),
    _variants(
        "{}_copy",
        """
        alias detach lift_fresh permute _reshape_alias split split_with_sizes squeeze t transpose
        unbind unsqueeze view view_as_complex view_as_real
        """,
    ),
    prims("cat collapse copy_strided device_put inductor_force_stride_order reshape rev"),
)
_add(
    traffic.inputs_and_output,
    aten("""
        block_diag col2im im2col constant_pad_nd pad _pad_circular pad_sequence diag diag_embed
        diagflat expand_copy unfold_copy repeat repeat_interleave tile cartesian_prod _pad_enum
        _jagged_to_padded_dense_forward _padded_dense_to_jagged_forward _pad_packed_sequence
        _pack_padded_sequence _pack_padded_sequence_backward
    """),
    _variants("{}_backward", "diagonal select slice trace unfold"),
    _with_backward(_variants("reflection_pad{}d", "1 2 3")),
    _with_backward(_variants("replication_pad{}d", "1 2 3")),
)
_add(
    traffic.unknown_traffic,  # They return their input, or a view of it, if they can.
    aten("""
        contiguous flatten ravel reshape reshape_as resize resize_as to type_as chalf pin_memory
        _to_cpu _autocast_to_full_precision _autocast_to_reduced_precision positive
        dropout alpha_dropout feature_alpha_dropout feature_dropout
    """),
)

# Views, and other ops that launch no kernel.
_add(
    traffic.no_traffic,
    FREE_OPS,
    aten("""
        broadcast_tensors broadcast_to chunk conj _conj expand_as imag moveaxis movedim mT numpy_T
        real swapaxes swapdims tensor_split unflatten unflatten_dense_tensors unsafe_chunk view_as
        adjoint atleast_1d atleast_2d atleast_3d dsplit hsplit vsplit lift meshgrid mH _neg_view
    """),
    prims("""
        as_strided broadcast_in_dim collapse_view conj empty empty_permuted empty_strided imag real
        split_dim squeeze transpose view_of view_of_dtype
    """),
)

# Factories and random numbers.
_add(traffic.fill_like, _variants("{}_like", "ones rand randn zeros"))
_add(
    traffic.output_only,
    aten("""
        arange eye full full_like linspace logspace new_full new_ones new_zeros ones rand randint
        randint_like randn range scalar_tensor tril_indices triu_indices zeros _dim_arange
        _new_zeros_with_same_feature_meta
    """),
    _variants("{}_window", "bartlett blackman hamming hann kaiser"),
    prims("""
        full full_like iota normal scalar_tensor uniform inductor_lookup_seed
        inductor_rand_eager_offset inductor_rand_eager_offsets inductor_randint inductor_random
        inductor_seed inductor_seeds
    """),
)
_add(traffic.same_shape, aten("binomial poisson _philox_normal _philox_uniform"))
_add(traffic.random_draw, aten("bernoulli normal"))

# Gathers and scatters.
_add(traffic.embedding, aten("embedding"))
_add(traffic.gather, aten("gather take take_along_dim"))
_add(traffic.index_select, aten("index_select"))
_add(
    traffic.partial_copy,
    aten("index _unsafe_index _unsafe_masked_index masked_select"),
    _variants("{}_copy", "as_strided diagonal narrow select slice"),
)
_add(
    traffic.scatter,
    aten("""
        fill_diagonal index_add index_copy index_fill index_put _index_put_impl index_reduce put
        _unsafe_index_put _unsafe_masked_index_put_accumulate scatter scatter_add scatter_reduce
    """),
    _variants("{}_scatter", "as_strided diagonal masked select slice"),
    prims("as_strided_scatter _unsafe_index_put"),
)
_add(
    traffic.inputs_and_output,
    _variants(
        "{}_backward",
        """
        embedding embedding_dense _embedding_bag _embedding_bag_dense gather index_select
        masked_scatter masked_select value_selecting_reduction
        """,
    ),
)
_add(
    traffic.unknown_traffic,  # The rows that they read depend on the values of the indices.
    aten("""
        embedding_bag _embedding_bag _embedding_bag_forward_only embedding_renorm
        _embedding_bag_per_sample_weights_backward
    """),
)

# Pooling and resampling.
_add(
    traffic.inputs_and_output,
    _variants("{}_pool1d", "adaptive_avg adaptive_max avg max"),
    aten("adaptive_avg_pool2d max_pool3d max_pool1d_with_indices max_unpool2d max_unpool3d"),
    _with_backward(_variants("{}_pool2d", "_adaptive_avg adaptive_max avg fractional_max max")),
    _with_backward(
        _variants("{}_pool3d", "adaptive_avg _adaptive_avg adaptive_max avg fractional_max")
    ),
    _with_backward(_variants("max_pool{}d_with_indices", "2 3")),
    prims("_low_memory_max_pool_with_offsets _low_memory_max_pool_offsets_to_indices"),
    _with_backward(_variants("upsample_{}", "bicubic2d linear1d bilinear2d trilinear3d")),
    _with_backward(_variants("upsample_nearest{}d", "1 2 3")),
    _with_backward(_variants("_upsample_nearest_exact{}d", "1 2 3")),
    _with_backward(_variants("_upsample_{}2d_aa", "bicubic bilinear lanczos")),
    _with_backward(aten("grid_sampler_2d grid_sampler_3d cudnn_grid_sampler")),
    _with_backward(aten("affine_grid_generator cudnn_affine_grid_generator")),
    _with_backward(_variants("mkldnn_{}", "adaptive_avg_pool2d max_pool2d max_pool3d")),
    _variants("quantized_max_pool{}d", "1 2 3"),
    aten("grid_sampler"),
)

# Ops on lists of tensors. Some take either a second list or a number.
_add(
    partial(traffic.foreach, list_counts=[1]),
    _variants(
        "_foreach_{}",
        """
        abs acos asin atan ceil clone cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p
        log2 neg reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc
        """,
    ),
    aten("_amp_foreach_non_finite_check_and_unscale"),
)
_add(
    partial(traffic.foreach, list_counts=[1, 2]),
    _variants("_foreach_{}", "add clamp_max clamp_min div maximum minimum mul pow sub"),
)
_add(partial(traffic.foreach, list_counts=[2, 3]), aten("_foreach_lerp"))
_add(partial(traffic.foreach, list_counts=[3]), aten("_foreach_addcdiv _foreach_addcmul"))
_add(traffic.inputs_and_output, _variants("_foreach_{}", "max norm powsum"))
_add(traffic.inputs_once, aten("_foreach_copy _foreach_zero"))

# Fused optimizers. SGD has a third list only if it has momentum.
_add(traffic.adam_step, aten("_fused_adam _fused_adamw"))
_add(partial(traffic.optimizer_step, list_counts=[3]), aten("_fused_adagrad"))
_add(partial(traffic.optimizer_step, list_counts=[2, 3]), aten("_fused_sgd"))
