"""The table of named ops, from which their loops and indexing maps follow.

Subscripts are written as for `einsum`, one letter for each loop. Loops that the output lacks are
reductions. `D`, `H` and `W` run over a window, and move the input's `d`, `h` and `w` with them.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from ...ir import AffineExpr, AffineMap, DenseAttr
from ...ir.affine import dim

Maps = tuple[AffineMap, ...]


class Named(NamedTuple):
    function: str  # What the body computes; `bodies.py` has the meanings.
    input_count: int
    # One for each operand. None if the op works at any rank.
    subscripts: tuple[str, ...] | None = None
    loops: str = ""

    @property
    def windows(self) -> str:
        return "".join(letter for letter in "DHW" if letter in self.loops)

    @property
    def iterators(self) -> tuple[str, ...]:
        assert self.subscripts is not None
        return tuple("parallel" if x in self.subscripts[-1] else "reduction" for x in self.loops)


def _einsum(function: str, formula: str) -> Named:
    """After a space comes the order of the loops, unless it is the output's, then the rest."""
    formula, _, loops = formula.partition(" ")
    *inputs, output = formula.replace("->", ",").split(",")
    if function == "quantized":
        inputs += ["", ""]  # The zero points.
    loops = loops or "".join(dict.fromkeys(output + "".join(reversed(inputs))))
    return Named(function, len(inputs), (*inputs, output), loops)


UNARY = (
    *("exp", "log", "abs", "ceil", "floor", "negf", "reciprocal"),
    *("round", "sqrt", "rsqrt", "square", "tanh", "erf"),
)
_ARITHMETIC = ("add", "sub", "mul", "div", "div_unsigned")
BINARY = (*_ARITHMETIC, "max_signed", "min_signed", "max_unsigned", "min_unsigned", "powf")
# The kinds of `linalg.elementwise`.
ARITIES = {**dict.fromkeys(UNARY, 1), **dict.fromkeys(BINARY, 2), "select": 3}

_PRODUCTS = {
    "dot": "k,k->",
    "matvec": "mk,k->m",
    "vecmat": "k,kn->n",
    "matmul": "mk,kn->mn",
    "batch_matvec": "bmk,bk->bm",
    "batch_vecmat": "bk,bkn->bn",
    "batch_matmul": "bmk,bkn->bmn",
    "batch_reduce_matmul": "bmk,bkn->mn bmnk",
    "mmt4d": "mkxz,nkyz->mnxy mnkxyz",
    "batch_mmt4d": "bmkxz,bnkyz->bmnxy bmnkxyz",
    "conv_1d": "w,W->w",
    "conv_2d": "hw,HW->hw",
    "conv_3d": "dhw,DHW->dhw",
    "conv_1d_nwc_wcf": "nwc,Wcf->nwf",
    "conv_1d_ncw_fcw": "ncw,fcW->nfw",
    "conv_2d_nhwc_hwcf": "nhwc,HWcf->nhwf",
    "conv_2d_nhwc_fhwc": "nhwc,fHWc->nhwf",
    "conv_2d_nchw_fchw": "nchw,fcHW->nfhw",
    "conv_2d_ngchw_fgchw": "ngchw,fgcHW->ngfhw",
    "conv_2d_ngchw_gfchw": "ngchw,gfcHW->ngfhw",
    "conv_2d_nhwgc_gfhwc": "nhwgc,gfHWc->nhwgf",
    "conv_3d_ndhwc_dhwcf": "ndhwc,DHWcf->ndhwf",
    "conv_3d_ncdhw_fcdhw": "ncdhw,fcDHW->nfdhw",
    "depthwise_conv_1d_nwc_wc": "nwc,Wc->nwc",
    "depthwise_conv_1d_ncw_cw": "ncw,cW->ncw nwcW",
    "depthwise_conv_1d_nwc_wcm": "nwc,Wcm->nwcm",
    "depthwise_conv_2d_nhwc_hwc": "nhwc,HWc->nhwc",
    "depthwise_conv_2d_nchw_chw": "nchw,cHW->nchw nhwcHW",
    "depthwise_conv_2d_nhwc_hwcm": "nhwc,HWcm->nhwcm",
    "depthwise_conv_3d_ndhwc_dhwc": "ndhwc,DHWc->ndhwc ndhwDHWc",
    "depthwise_conv_3d_ncdhw_cdhw": "ncdhw,cDHW->ncdhw ndhwDHWc",
    "depthwise_conv_3d_ndhwc_dhwcm": "ndhwc,DHWcm->ndhwcm ndhwmDHWc",
}
_QUANTIZED = (
    "quantized_matmul",
    "quantized_batch_matmul",
    "conv_2d_nhwc_hwcf_q",
    "conv_2d_nhwc_fhwc_q",
    "conv_2d_nchw_fchw_q",
    "conv_2d_nhwgc_gfhwc_q",
    "conv_2d_ngchw_gfchw_q",
    "conv_3d_ndhwc_dhwcf_q",
    "depthwise_conv_2d_nhwc_hwc_q",
    "depthwise_conv_2d_nhwc_hwcm_q",
)
_POOLINGS = {
    "nwc": ("W", "sum max min max_unsigned min_unsigned"),
    "ncw": ("W", "sum max"),
    "nhwc": ("HW", "sum max min max_unsigned min_unsigned"),
    "nchw": ("HW", "sum max"),
    "ndhwc": ("DHW", "sum max min"),
}
_COMBINERS = {"sum": "add", "max": "max_signed", "min": "min_signed"}


def _table() -> dict[str, Named]:
    table = {
        "copy": Named("convert", 1),
        "fill": Named("identity", 1),
        "fill_rng_2d": _einsum("random", ",,->mn"),
    }
    for name in (*UNARY, *_ARITHMETIC, "max", "min", "powf", "select"):
        function = _COMBINERS.get(name, name)
        table[name] = Named(function, ARITIES[function])
    for name, formula in _PRODUCTS.items():
        table[name] = _einsum("product", formula)
    for name in _QUANTIZED:
        plain = name.removeprefix("quantized_").removesuffix("_q")
        table[name] = _einsum("quantized", _PRODUCTS[plain])
    for layout, (window, kinds) in _POOLINGS.items():
        for kind in kinds.split():
            function = f"pool_{_COMBINERS.get(kind, kind)}"
            table[f"pooling_{layout}_{kind}"] = _einsum(function, f"{layout},{window}->{layout}")
    return {f"linalg.{name}": entry for name, entry in table.items()}


NAMED = _table()
# These may transpose or broadcast their operands, by maps of their own.
MATMULS = ("linalg.matmul", "linalg.batch_matmul", "linalg.batch_reduce_matmul")


@lru_cache(maxsize=1024)
def subscript_maps(
    name: str, strides: DenseAttr | None = None, dilations: DenseAttr | None = None
) -> Maps:
    entry = NAMED[name]
    assert entry.subscripts is not None
    loops = {letter: dim(position) for position, letter in enumerate(entry.loops)}
    sliding: dict[str, AffineExpr] = {}
    for position, window in enumerate(entry.windows):
        stride, dilation = (
            int(x.values()[position].real) if x else 1 for x in (strides, dilations)
        )
        sliding[window.lower()] = loops[window.lower()] * stride + loops[window] * dilation
    return tuple(
        AffineMap(len(loops), 0, map((loops if operand else loops | sliding).__getitem__, letters))
        for operand, letters in enumerate(entry.subscripts)
    )
