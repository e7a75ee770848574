"""Which names a C function may have."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ...errors import InputError
from ...outputs import is_stream

_DEFAULT = "model"
_NOT_IN_NAMES = re.compile(r"\W", re.ASCII)
_DERIVED = re.compile(r"_(arena_bytes|result\d+_shape)$")

# The header's other parameters, and macros of the C library.
_TAKEN = re.compile(
    r"arena|state|weights|(arg|result)\d+(_dim\d+)?|complex|errno|noreturn|std(in|out|err)"
)

_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
co_yield compl concept const const_cast consteval constexpr constinit continue decltype default
delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline
int linux long main mutable namespace new noexcept not not_eq nullptr offsetof operator or or_eq
private protected public register reinterpret_cast requires restrict return short signed sizeof
static static_assert static_cast std struct switch template this thread_local throw true try typedef
typeid typename typeof typeof_unqual union unix unsigned using virtual void volatile while xor
xor_eq NULL
"""
_MATH = """
acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 exp2 expm1
fabs fdim floor fma fmax fmaximum fmin fminimum fmod frexp gamma hypot ilogb ldexp lgamma llrint
llround log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter pow remainder rint round
roundeven scalbn sin sincos sinh sqrt tan tanh tgamma trunc
"""
_LIBRARY = """
abort abs access aligned_alloc alloca assert atexit atof atoi atol bsearch calloc clock close div
environ errno exit fclose fflush fgets fopen fork fprintf fputs fread free fseek fwrite getc getchar
getenv getline index j0 j1 jn labs ldiv link malloc memchr memcmp memcpy memmove memset open pause
perror pipe printf putc putchar puts qsort raise rand random read realloc remove rename rewind scanf
sched_yield select signal sleep snprintf sprintf srand sscanf stat stderr stdin stdout strcat strchr
strcmp strcpy strlen strstr sync syscall sysconf system time wait write y0 y1 yn
bzero dladdr dlopen memset_pattern16
"""
MATH_FUNCTIONS = frozenset(name + end for name in _MATH.split() for end in ("", "f", "l"))
_RESERVED = re.compile(r"_.*|.*__.*|.*_t|(U?INT|SIZE|PTRDIFF)\w*_(MAX|MIN|C)|(insitu|pthread)_\w*")


def symbol_name(given: object, output: str) -> str:
    """The given name, or else the file's own, as in `libmy-net.so` for `my_net`."""
    if given is None:
        stem = _DEFAULT if is_stream(output) else Path(output).name.partition(".")[0]
        stem = stem.removeprefix("lib") if {".so", ".dylib"} & {*Path(output).suffixes} else stem
        name = _NOT_IN_NAMES.sub("_", stem)
        return _DEFAULT if _objection(name) else name
    if objection := _objection(given):
        raise InputError(f"the function cannot be named {given!r}: {objection}")
    return str(given)


def entry_symbols(name: str, entries: Sequence[str]) -> list[str]:
    """A single entry has the program's name. Several are `model_prefill` and `model_decode`."""
    if len(entries) == 1:
        return [name]
    symbols = [symbol_name(_words(f"{name}_{entry}"), "") for entry in entries]
    # Each also has functions for its sizes, which are named after it.
    taken = [_DERIVED.sub("", symbol) for symbol in symbols]
    if len({name, *taken}) <= len(taken):
        raise InputError(f"the names of these entries would clash in C: {', '.join(entries)}")
    return symbols


def parameter_names(own: Sequence[str], plain: Sequence[str]) -> list[str]:
    """The model's `own` names as C allows them, or else the `plain` ones, such as `arg0`."""
    found: dict[str, None] = {}
    for name, fallback in zip(own, plain):
        name = _words(name)
        name = fallback if name.replace("_", "") == fallback else name  # JAX's `result[0]`.
        if name.isupper() and (len(name) > 1 or name == "I"):  # It could be a macro.
            name = name.lower()
        is_taken = _is_reserved(name) or (name != fallback and _TAKEN.fullmatch(name))
        name += "_" * bool(is_taken)
        is_usable = name.isidentifier() and not _is_reserved(name) and name not in found
        found[name if is_usable else fallback] = None
    return list(found)


def _words(name: str) -> str:
    """Its letters and digits, joined by single underscores, since C++ reserves two in a row."""
    return re.sub(r"[\W_]+", "_", name, flags=re.ASCII).strip("_")


def _is_reserved(name: str) -> bool:
    return name in _KEYWORDS.split() or bool(_RESERVED.fullmatch(name))


def _objection(name: object) -> str | None:
    if not isinstance(name, str) or not (name.isascii() and name.isidentifier()):
        return "a name in C has letters, digits and underscores, and starts with no digit"
    if _is_reserved(name):
        return "that name is reserved in C or C++"
    if name in MATH_FUNCTIONS or name in _LIBRARY.split():
        return "the C library has that name"
    return None
