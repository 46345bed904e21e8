import pytest

from benchmarks import op_accuracy
from support.estimators import contiguous, op_row, write_estimator
from treering import Estimator
from treering.estimators.op_work import measure_work
from treering.ops.calls import Tensor, op_call

CONVOLVED = [contiguous(1, 3, 8, 8), contiguous(4, 3, 3, 3)]


def mm(m, k, n, dtype="float32"):
    return [contiguous(m, k, dtype=dtype), contiguous(k, n, dtype=dtype)]


@pytest.fixture(scope="module")
def price(tmp_path_factory):
    rows = [op_row("aten::mm", mm(n, n, n), 5 + 2 * n**3 / 1e6) for n in (64, 128, 512, 1024)]
    rows += [
        op_row("aten::add", [contiguous(n)] * 2, 2 + 12 * n / 1e4)
        for n in (10, 10**4, 10**5, 10**7)
    ]
    rows += [
        op_row("mine::fused", [contiguous(8, 8)], 3),
        op_row("aten::convolution", CONVOLVED, 40, [(1, 1), (0, 0), (1, 1)]),
    ]
    estimator = Estimator.load(write_estimator(tmp_path_factory.mktemp("ops"), ops=rows))
    return lambda name, tensors, options=(), output_bytes=None: estimator.price(
        op_call(name, tensors, list(options), output_bytes)
    )


def test_exact_then_without_strides_then_fitted_then_nothing(price):
    assert (
        price("mine::fused", [contiguous(8, 8)]).time_us,
        price("mine::fused", [contiguous(8, 8)]).source,
    ) == (3, "measured")
    assert (
        price("mine::fused", [Tensor((8, 8), (1, 8), "float32")]).source
        == "measured, ignoring strides"
    )
    fitted = price("aten::mm", mm(256, 256, 256))
    assert (fitted.basis, fitted.time_us) == (
        "fitted",
        pytest.approx(5 + 2 * 256**3 / 1e6, rel=0.05),
    )
    assert price("mine::fused", [contiguous(9, 9)]) is None
    assert price("aten::mm", mm(64, 64, 64, "float64")) is None


def test_an_unseen_memory_bound_op_is_priced_by_its_bytes(price):
    assert price(
        "aten::tanh", [contiguous(10**6)], output_bytes=4 * 10**6
    ).time_us == pytest.approx(2 + 800, rel=0.05)
    assert price("aten::sort", [contiguous(10**6)]) is None


def test_another_stride_of_a_convolution_is_no_exact_match(price):
    answer = price("aten::convolution", CONVOLVED, [(2, 2), (0, 0), (1, 1)])
    assert answer.basis == "fitted"
    assert answer.time_us < 40  # What the stride of 1, with four times the work, was measured at.


@pytest.mark.parametrize(
    ("padding", "transposed", "pixels"), [(0, 0, 3 * 3), (1, 0, 4 * 4), (1, 1, 8 * 8)]
)
def test_a_convolution_works_on_the_pixels_that_its_filter_visits(padding, transposed, pixels):
    options = [(2, 2), (padding,), (1, 1)]
    call = op_call("aten::convolution", CONVOLVED, options, scalars=[(6, transposed)])
    assert measure_work(call).flops == 2 * pixels * 4 * 3 * 3 * 3


def test_a_fit_to_large_shapes_prices_no_op_at_nanoseconds(tmp_path):
    rows = [op_row("aten::neg", [contiguous(10**n)], 10 ** (1.2 * n - 4)) for n in (5, 6, 7, 8)]
    estimator = Estimator.load(write_estimator(tmp_path, ops=rows))
    assert estimator.price(op_call("aten::neg", [contiguous(1)], [])).time_us >= 1


def test_views_cost_nothing(price):
    assert price("aten::permute", [contiguous(10**9)]).time_us == 0


def test_a_matmul_shape_left_out_of_the_public_traces_is_within_18_percent(corpus, tmp_path):
    assert (
        op_accuracy.errors_by_family(corpus, tmp_path).loc["matmul", "median_error_percent"] <= 18
    )
