import pytest

from perfwatch.engine.formats import dtype_label, layout_label, padded_size


@pytest.mark.parametrize(
    ("spelling", "dtype", "layout"),
    [
        ("Row major linear FP32", "FP32", "NCHW"),
        ("Row major Int8 format", "INT8", "NCHW"),
        ("Row major linear INT8 format", "INT8", "NCHW"),
        ("Row major linear BF16 format", "BF16", "NCHW"),
        ("Row major linear UInt8 format", "UINT8", "NCHW"),
        ("Row major linear FP32 format (kLINEAR)", "FP32", "NCHW"),
        ("Channel major FP32 format", "FP32", "NHWC"),
        ("Channel major FP16 format where channel % 8 == 0", "FP16", "NHWC8"),
        ("Channel major FP8 format where channel % 16 == 0", "FP8", "NHWC16"),
        ("Two wide channel vectorized row major FP16 format", "FP16", "NC/2HW2"),
        ("Thirty-two wide channel vectorized row major Int8 format", "INT8", "NC/32HW32"),
        ("Half (NHWC) Channel major format", "FP16", "NHWC"),
        ("Half (Transposed) Transposed format", "FP16", "Transposed"),
        ("Half (Arbitrary) Format with stride order = [1,2,0]", "FP16", "Arbitrary"),
        ("kHALF kCHW16", "FP16", "NC/16HW16"),
        ("Int8 kDLA_HWC4", "INT8", "DLA_HWC4"),
        ("Float", "FP32", None),
        ("BFloat16", "BF16", None),
        ("FP4E2M1", "FP4", None),
        ("Int4", "INT4", None),
        ("Int64", "INT64", None),
        ("Bool", "BOOL", None),
        ("N/A due to dynamic shapes", None, None),
    ],
)
def test_every_spelling_has_one_label(spelling, dtype, layout):
    assert (dtype_label(spelling), layout_label(spelling)) == (dtype, layout)


@pytest.mark.parametrize(
    ("dims", "dtype", "layout", "size"),
    [
        ((2, 3, 5, 5), "FP32", "NCHW", 600),
        ((2, 3, 5, 5), "FP16", "NHWC4", 2 * 4 * 25 * 2),
        ((1, 33, 2, 2), "INT8", "NC/32HW32", 64 * 4),
        ((1, 3, 2, 2, 2), "FP16", "NHWC8", 8 * 8 * 2),
        ((3, 5, 5), "FP16", "NC/2HW2", 4 * 25 * 2),
        ((3, 3), "INT4", None, 5),
        ((), "INT64", None, 8),
        ((0, 3, 2, 2), "FP16", "NHWC8", 0),
        ((-1, -1, 2), "FP32", None, None),
        ((2, 2), None, None, None),
    ],
)
def test_size_includes_padding_and_is_never_guessed(dims, dtype, layout, size):
    assert padded_size(dims, dtype, layout) == size
