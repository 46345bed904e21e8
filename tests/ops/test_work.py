"""FLOPs and bytes of calls that are written out by hand, as a trace would give them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treering.ops.calls import CollectiveCall, OpCall, Tensor, op_call
from treering.ops.registry import FORMULAS, family_of, work_of
from treering.ops.work import Family, Work

BFLOAT16 = 15  # As a dtype argument.
FLOAT32 = 6
ALL_NAMES = [name for formulas in FORMULAS.values() for name in formulas]


def tensor(*shape, dtype="bfloat16", strides=None):
    return Tensor(shape, strides, dtype)


def work(name, *tensors, options=(), scalars=(), output_bytes=None):
    return work_of(op_call(f"aten::{name}", list(tensors), list(options), output_bytes, scalars))


def test_the_order_of_fields_is_the_one_that_graph_files_store():
    assert Tensor._fields[:3] == ("shape", "strides", "dtype")
    assert OpCall._fields[:5] == ("name", "tensors", "options", "output_bytes", "scalars")
    assert CollectiveCall._fields[:4] == ("collective", "size_bytes", "world_size", "group")


def test_no_op_is_in_two_families():
    for family, formulas in FORMULAS.items():
        assert {family_of(name) for name in formulas} == {family}


@pytest.mark.parametrize("name", ["aten::sort", "aten::op_of_the_future", "mine::add", "add"])
def test_an_op_that_no_family_lists_is_unknown(name):
    call = op_call(name, [tensor(8, 8)], [], output_bytes=128)
    assert work_of(call) == Work(Family.OTHER, flops=None, size_bytes=None)


@pytest.mark.parametrize("name", ["c10d::allreduce_", "_c10d_functional::wait_tensor"])
def test_collectives_are_communication(name):
    assert work_of(op_call(name, [tensor(8)], [])).family is Family.COMMUNICATION


def test_a_matmul_reads_its_bias():
    found = work("addmm", tensor(5), tensor(3, 4), tensor(4, 5))
    assert found.family is Family.MATMUL
    assert found.flops == 2 * 3 * 4 * 5
    assert found.size_bytes == 2 * (5 + 3 * 4 + 4 * 5 + 3 * 5)


def test_an_expanded_operand_is_read_once():
    found = work("bmm", tensor(7, 3, 4), tensor(7, 4, 5, strides=(0, 5, 1)))
    assert found.flops == 2 * 7 * 3 * 4 * 5
    assert found.size_bytes == 2 * (7 * 3 * 4 + 4 * 5 + 7 * 3 * 5)


def test_an_int8_matmul_writes_int32_and_does_not_read_its_out_tensor():
    operands = [tensor(3, 4, dtype="int8"), tensor(4, 5, dtype="int8")]
    expected = 3 * 4 + 4 * 5 + 4 * 3 * 5
    assert work("_int_mm", *operands).size_bytes == expected
    assert work("_int_mm", *operands, tensor(3, 5, dtype="int32")).size_bytes == expected


@pytest.mark.parametrize(("name", "dtype_at"), [("_scaled_mm", 6), ("_scaled_mm_v2", 9)])
def test_an_fp8_matmul_writes_the_dtype_that_it_is_asked_for(name, dtype_at):
    operands = [tensor(3, 4, dtype="float8_e4m3fn"), tensor(4, 5, dtype="float8_e4m3fn")]
    found = work(name, *operands, scalars=[(dtype_at, BFLOAT16)])
    assert found.flops == 2 * 3 * 4 * 5
    assert found.size_bytes == 3 * 4 + 4 * 5 + 2 * 3 * 5


def test_scales_in_a_list_leave_the_flops_known():
    operands = [tensor(3, 4, dtype="float8_e4m3fn"), tensor(4, 5, dtype="float8_e4m3fn")]
    found = work("_scaled_mm_v2", *operands, tensor(3, 1, dtype=""), tensor(1, 5, dtype=""))
    assert found == Work(Family.MATMUL, flops=2 * 3 * 4 * 5, size_bytes=None)


def test_packed_float4_holds_two_numbers_in_an_element():
    operands = [tensor(3, 4, dtype="float4_e2m1fn_x2"), tensor(4, 5, dtype="float4_e2m1fn_x2")]
    assert work("_scaled_mm", *operands).flops == 2 * 3 * 8 * 5


@pytest.mark.parametrize("name", ["_grouped_mm", "_scaled_grouped_mm"])
@pytest.mark.parametrize(
    ("left", "right", "products", "outputs"),
    [
        ((3, 4), (7, 4, 5), 1, 1),
        ((7, 3, 4), (4, 5), 1, 1),
        ((3, 4), (4, 5), 1, 7),
        ((7, 3, 4), (7, 4, 5), 7, 7),
    ],
)
def test_a_grouped_matmul_uses_each_part_once(name, left, right, products, outputs):
    inputs = [tensor(*left), tensor(*right), tensor(7, dtype="int32")]
    found = work(name, *inputs)
    assert found.flops == products * 2 * 3 * 4 * 5
    assert found.size_bytes == sum(operand.size_bytes for operand in inputs) + outputs * 2 * 3 * 5


@pytest.mark.parametrize(
    ("name", "shapes", "flops", "elements"),
    [
        ("mv", [(3, 4), (4,)], 2 * 12, 12 + 4 + 3),
        ("addmv", [(3,), (3, 4), (4,)], 2 * 12, 3 + 12 + 4 + 3),
        ("dot", [(4,), (4,)], 2 * 4, 4 + 4 + 1),
        ("addbmm", [(3, 5), (7, 3, 4), (7, 4, 5)], 2 * 7 * 60, 15 + 84 + 140 + 15),
        ("linear", [(7, 3, 4), (5, 4), (5,)], 2 * 7 * 60, 84 + 20 + 5 + 105),
    ],
)
def test_other_forms_of_matmul(name, shapes, flops, elements):
    found = work(name, *(tensor(*shape) for shape in shapes))
    assert found == Work(Family.MATMUL, flops, 2 * elements)


def test_causal_attention_is_half_the_work_and_backward_two_and_a_half_times():
    name = "_scaled_dot_product_flash_attention"
    operand = tensor(2, 8, 128, 64)
    unmasked = work(name, *[operand] * 3, scalars=[(4, 0)])
    causal = work(name, *[operand] * 3, scalars=[(4, 1)])
    backward = work(f"{name}_backward", *[operand] * 5, scalars=[(11, 1)])
    assert unmasked.flops == 4 * 2 * 8 * 128 * 128 * 64
    assert causal.flops == unmasked.flops / 2
    assert backward.flops == 2.5 * causal.flops
    assert causal.size_bytes == 4 * operand.size_bytes
    assert backward.size_bytes == (5 + 3) * operand.size_bytes


def test_grouped_query_attention_reads_less_for_the_same_flops():
    query = tensor(2, 128, 8, 64)
    key = tensor(2, 128, 2, 64)
    found = work("_flash_attention_forward", query, key, key, scalars=[(8, 0)])
    assert found.flops == 4 * 2 * 8 * 128 * 128 * 64
    assert found.size_bytes == 2 * query.size_bytes + 2 * key.size_bytes


@pytest.mark.parametrize(
    ("mask_type", "queries", "keys", "pairs"),
    [(1, 4, 10, 8), (1, 10, 4, 40 - 8), (2, 4, 10, 40 - 8), (2, 10, 4, 8)],
)
def test_a_causal_mask_starts_at_the_top_left_or_the_bottom_right(mask_type, queries, keys, pairs):
    query = tensor(1, queries, 1, 64)
    key = tensor(1, keys, 1, 64)
    found = work("_efficient_attention_forward", query, key, key, scalars=[(9, mask_type)])
    assert found.flops == 4 * pairs * 64


def test_attention_flops_are_unknown_without_the_mask():
    name = "_flash_attention_forward"
    operands = [tensor(2, 128, 8, 64)] * 3
    packed = [*[tensor(256, 8, 64)] * 3, *[tensor(3, dtype="int32")] * 2]
    assert work(name, *operands).flops is None
    assert work(name, *operands, scalars=[(8, 1), (11, 32), (12, 0)]).flops is None
    assert work(name, *packed, scalars=[(8, 1)]).flops is None
    assert work(name, *operands, scalars=[(8, 1), (11, -1), (12, -1)]).flops is not None


def test_cudnn_lists_the_padding_before_the_stride():
    inputs = [tensor(1, 3, 8, 8), tensor(4, 3, 3, 3)]
    found = work("cudnn_convolution", *inputs, options=[(1, 1), (2, 2), (1, 1)])
    assert found == work("convolution", *inputs, options=[(2, 2), (1, 1), (1, 1)])
    assert found.flops == 2 * 4 * 4 * (4 * 3 * 3 * 3)


def test_a_convolution_without_recorded_strides_keeps_its_family():
    call = op_call("aten::convolution", [tensor(1, 3, 8, 8), tensor(4, 3, 3, 3)], None)
    assert work_of(call) == Work(Family.CONVOLUTION, flops=None, size_bytes=None)


@pytest.mark.parametrize(
    ("mask", "passes", "elements"),
    [
        ([], 2, 144 + 2 * 192 + 2 * 108),
        ([(10, 0b001)], 1, 144 + 108 + 192),
        ([(10, 0b110)], 1, 144 + 192 + 108 + 4),
    ],
)
def test_convolution_backward_counts_the_gradients_in_its_mask(mask, passes, elements):
    inputs = [tensor(1, 4, 6, 6), tensor(1, 3, 8, 8), tensor(4, 3, 3, 3)]
    found = work("convolution_backward", *inputs, scalars=[(7, 0), *mask])
    assert found.flops == passes * 2 * 6 * 6 * 108
    assert found.size_bytes == 2 * elements


@pytest.mark.parametrize(
    ("name", "inputs", "size_bytes"),
    [
        ("add", [tensor(4, 1), tensor(5, dtype="float32")], 8 + 20 + 80),
        ("add_", [tensor(4, 5), tensor(5, dtype="float32")], 40 + 20 + 40),
        ("mul", [tensor(4, 5), tensor(4, 5, strides=(0, 0))], 40 + 2 + 40),
        ("mul", [tensor(4), tensor(4, dtype="int64")], 8 + 32 + 8),
        ("abs", [tensor(4), tensor(0)], 8 + 8),
        ("lt", [tensor(4), tensor(4)], 8 + 8 + 4),
        ("copy_", [tensor(4, dtype="float32"), tensor(4)], 8 + 16),
        ("zero_", [tensor(4)], 8),
        ("normal_", [tensor(4)], 8),
        ("zeros_like", [tensor(4)], 8),
        ("embedding", [tensor(1000, 16), tensor(3, dtype="int64")], 24 + 2 * 96),
        ("view", [tensor(1000)], 0),
        ("reshape", [tensor(1000)], None),
        ("max_pool2d", [tensor(1, 1, 8, 8)], None),
        ("index_put_", [tensor(1000), tensor(3)], None),
        ("cat", [tensor(4, dtype=""), tensor(4, dtype="")], None),
        ("_foreach_mul_", [tensor(4, dtype=""), tensor(5, dtype="")], None),
        ("_fused_adamw_", [tensor(4, dtype="")] * 4, None),
        ("_foreach_mul_", [tensor(4), tensor(5)], 2 * 18),
        ("_foreach_addcmul_", [tensor(4), tensor(5)] * 3, (3 + 1) * 18),
        ("_foreach_copy_", [tensor(4), tensor(5)] * 2, 2 * 18),
        ("_fused_adam_", [tensor(4), tensor(5)] * 4, (4 + 3) * 18),
        ("_fused_sgd_", [tensor(4), tensor(5)] * 2, (2 + 1) * 18),
        ("_fused_sgd_", [tensor(4), tensor(5)] * 3, (3 + 2) * 18),
    ],
)
def test_bytes_of_memory_bound_ops(name, inputs, size_bytes):
    assert work(name, *inputs) == Work(Family.MEMORY_BOUND, flops=0, size_bytes=size_bytes)


def test_a_conversion_writes_the_new_dtype():
    assert work("_to_copy", tensor(4), scalars=[(1, FLOAT32)]).size_bytes == 8 + 16


def test_cat_in_a_graph_reads_as_much_as_it_writes():
    assert work("cat", *[tensor(4, dtype="")] * 2, output_bytes=16).size_bytes == 32


small_shapes = st.lists(st.integers(0, 3), max_size=4).map(tuple)
tensors = st.builds(Tensor, small_shapes, st.none(), st.sampled_from(["float32", "int32", ""]))


@given(
    inputs=st.lists(tensors, max_size=4),
    options=st.none() | st.lists(small_shapes, max_size=4),
    scalars=st.dictionaries(st.integers(0, 14), st.integers(-1, 2)),
)
def test_no_arguments_make_any_formula_raise(inputs, options, scalars):
    for name in ALL_NAMES:
        found = work_of(op_call(name, inputs, options, scalars=scalars.items()))
        assert found.flops is None or found.flops >= 0
        assert found.size_bytes is None or found.size_bytes >= 0
