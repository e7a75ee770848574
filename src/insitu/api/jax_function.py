"""`insitu.jit`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

import numpy as np

from .. import progress
from ..errors import InputError, Source
from ..importers import import_extra
from ..importers.model import MlirText
from .compiling import compile
from .options import one_or_many
from .program import Program

if TYPE_CHECKING:
    from ..report import Profile

T = TypeVar("T", int, str)
_Positions = int | Iterable[int] | None
_Names = str | Iterable[str] | None
_Convert = Callable[[Any], Any]
_STATIC = None  # Stands in for a static argument. To JAX, it is a tree without leaves.


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> JitFunction: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a JAX function when it is called, once for each signature. Results are NumPy arrays.

    Takes `static_argnums`, `static_argnames`, `donate_argnums` and `donate_argnames` as `jax.jit`
    does, and the options of `insitu.compile`. Without a function, it returns a decorator.
    """
    if function is None:
        return functools.partial(jit, **options)
    return JitFunction(function, **options)


class _Chosen(NamedTuple):
    """Some parameters, whichever way they are passed."""

    positions: tuple[int, ...]
    names: tuple[str, ...]

    def among(self, args: Sequence[Any]) -> list[int]:
        return [i % len(args) for i in self.positions if -len(args) <= i < len(args)]


class _Compiled(NamedTuple):
    program: Program
    inputs: list[tuple[int, _Convert]]  # For the leaves that the program cannot take as they are.
    outputs: list[tuple[int, _Convert]]
    tree: Any
    captured: list[Any]  # The refs that the function closes over. They follow the leaves.
    refs: list[int]  # The positions of all refs.
    written: list[int]  # Those whose new values follow the function's results.
    callbacks: list[Any]  # Held for the program, which knows them only by their keys.


class _Known(NamedTuple):
    """What has been compiled in one of JAX's contexts."""

    by_kinds: dict[Any, _Compiled]  # By what a call shows at a glance.
    by_signature: dict[Any, _Compiled]  # By what it means to JAX. These lack their `inputs`.


class JitFunction:
    """What `insitu.jit` returns. Several threads may call it at once."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        static_argnums: _Positions = None,
        static_argnames: _Names = None,
        donate_argnums: _Positions = None,
        donate_argnames: _Names = None,
        **options: Any,
    ) -> None:
        self._jax = import_extra("jax", "insitu.jit", "pip install 'insitu[jax]'")
        if not callable(function):
            raise InputError(f"expected a function, but got {type(function).__name__}")
        if "donate" in options:
            raise InputError("insitu.jit takes donate_argnums or donate_argnames, not donate")
        inspect.signature(compile).bind("", **options)
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._name = getattr(function, "__name__", "function")
        self._static = _choose(function, "static", static_argnums, static_argnames)
        self._donated = _choose(function, "donate", donate_argnums, donate_argnames)
        for static, donated in zip(self._static, self._donated):
            if both := set(static) & set(donated):
                raise InputError(f"argument {both.pop()!r} cannot be both static and donated")
        self._flatten = self._jax.tree_util.default_registry.flatten
        from ..importers.jax import context

        self._context = context.current
        # When JAX forgets a context, the programs go with it.
        self._known: weakref.WeakKeyDictionary[Any, _Known] = weakref.WeakKeyDictionary()
        self._lock = threading.RLock()

    @property
    def programs(self) -> list[Program]:
        """One for each signature so far. They take and return the leaves, in order."""
        with self._lock:
            tables = [known.by_signature for known in self._known.values()]
            return [compiled.program for table in tables for compiled in table.values()]

    def clear_cache(self) -> None:
        """Forget the programs, so that the next call traces the function again."""
        with self._lock:
            self._known.clear()

    def __reduce__(self) -> str | tuple[Any, ...]:
        """The receiver compiles for itself, through the cache."""
        name = getattr(self, "__qualname__", "")
        with contextlib.suppress(AttributeError):
            # As a decorator, this has taken the name by which pickle would find the function.
            if operator.attrgetter(name)(sys.modules.get(self.__module__)) is self:
                return name
        options = dict(self._options)
        options["static_argnums"], options["static_argnames"] = self._static
        options["donate_argnums"], options["donate_argnames"] = self._donated
        return functools.partial(JitFunction, **options), (self._function,)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        config = self._jax.config
        if config.jax_disable_jit:
            return self._function(*args, **kwargs)
        if (bound := self._bind(args, kwargs)) is None:
            return self._function(*args, **kwargs)  # This call becomes part of what JAX traces.
        compiled, leaves, refs = bound
        results = compiled.program(*leaves)
        if config.jax_debug_nans or config.jax_debug_infs:
            self._check_floats(results, args, kwargs)
        for position, convert in compiled.outputs:
            results[position] = convert(results[position])
        for position in reversed(compiled.written):
            refs[position][...] = results.pop()
        return compiled.tree.unflatten(results)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """`Program.profile`, of a call with these arguments. It changes no ref or donated array."""
        if (bound := self._bind(args, kwargs)) is None:
            raise InputError("a function cannot be profiled while JAX traces its caller")
        compiled, leaves, _ = bound
        return compiled.program.profile(*leaves)

    def _bind(self, args: Any, kwargs: Any) -> tuple[_Compiled, list[Any], dict[int, Any]] | None:
        """The program, its arguments and the refs. None if JAX traces an argument or a capture."""
        static: tuple[Any, ...] = ()
        dynamic = args, kwargs
        if self._static.positions or self._static.names:
            static, dynamic = self._split(args, kwargs)
        leaves, tree = self._flatten(dynamic)
        kinds = [(x.dtype, x.shape) if type(x) is np.ndarray else self._kind(x) for x in leaves]
        if None in kinds:
            return None
        known = self._known.get(context := self._context())
        compiled = known.by_kinds.get((tree, static, *kinds)) if known else None
        compiled = compiled or self._prepare(context, static, dynamic, kinds)
        refs = _read_refs(self._jax, compiled, leaves) if compiled and compiled.refs else {}
        if compiled is None or refs is None:
            return None
        for position, convert in compiled.inputs:
            leaves[position] = convert(leaves[position])
        return compiled, leaves, refs

    def _check_floats(self, results: list[Any], args: Any, kwargs: Any) -> None:
        jax = self._jax
        floats = [x for x in results if jax.dtypes.issubdtype(x.dtype, np.floating)]
        for kind, is_wanted, test in (
            ("nan", jax.config.jax_debug_nans, np.isnan),
            ("inf", jax.config.jax_debug_infs, np.isinf),
        ):
            if is_wanted and any(test(x).any() for x in floats):
                # Op by op, JAX raises at the one to blame. But donated arguments are overwritten.
                if not self._donated_leaves(args, kwargs):
                    static, dynamic = self._split(args, kwargs)
                    leaves, tree = self._flatten(dynamic)
                    arrays = [x if isinstance(x, jax.Ref) else jax.numpy.asarray(x) for x in leaves]
                    self._of_leaves(tree, static)(*arrays)
                raise FloatingPointError(f"invalid value ({kind}) encountered in {self._name}")

    def _split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """The static arguments go with their types, as `1`, `1.0` and `True` are equal."""
        rest, keywords, static = list(args), dict(kwargs), []
        names = [name for name in self._static.names if name in kwargs]
        groups: list[tuple[Any, Any]] = [(rest, self._static.among(args)), (keywords, names)]
        for holder, places in groups:
            for place in dict.fromkeys(places):
                value, holder[place] = holder[place], _STATIC
                static.append((place, value, type(value)))
                try:
                    hash(value)
                except TypeError:
                    message = f"static argument {place!r} is of type {type(value).__name__}"
                    raise InputError(f"{message}, which is not hashable") from None
        return tuple(static), (tuple(rest), keywords)

    def _kind(self, leaf: Any) -> Any:
        """All that decides a leaf's type in JAX, or None for a tracer."""
        if isinstance(leaf, self._jax.core.Tracer):
            return None
        if isinstance(leaf, self._jax.Array | self._jax.Ref):
            return leaf.aval
        if isinstance(leaf, np.ndarray):
            return leaf.dtype, leaf.shape, type(leaf)
        if isinstance(leaf, int | float | complex | np.generic):
            return type(leaf)
        raise InputError(
            f"an argument holds a value of type {type(leaf).__name__}, which is no array or "
            "number; name that argument in static_argnums or static_argnames"
        )

    def _prepare(
        self, context: Any, static: Any, dynamic: Any, kinds: list[Any]
    ) -> _Compiled | None:
        """None if the function closes over a value that JAX is tracing."""
        from ..importers.jax.lowering import ClosesOverTracer

        jax, (leaves, tree) = self._jax, self._flatten(dynamic)
        avals, donated = list(map(jax.typeof, leaves)), self._donated_leaves(*dynamic)
        are_refs = [isinstance(leaf, jax.Ref) for leaf in leaves]
        if any(are_refs[i] for i in donated):
            raise InputError("a ref cannot be donated")
        signature = (tree, static, *are_refs, *((a.shape, a.dtype, a.weak_type) for a in avals))
        with self._lock:
            known = self._known.setdefault(context, _Known({}, {}))
            if signature not in known.by_signature:
                try:
                    with progress.display():
                        function = self._of_leaves(tree, static)
                        known.by_signature[signature] = self._compile(
                            function, leaves, donated, self._leaf_names(dynamic)
                        )
                except ClosesOverTracer:
                    return None
            compiled = known.by_signature[signature]
            inputs = [
                (i, convert)
                for i, leaf in enumerate([*leaves, *compiled.captured])
                if (convert := _to_array(jax, leaf))
            ]
            inputs += [(i, _writable) for i in donated]
            known.by_kinds[(tree, static, *kinds)] = compiled = compiled._replace(inputs=inputs)
        return compiled

    def _donated_leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[int, ...]:
        # Leaves come in the order of the positional arguments, then of the sorted keywords.
        chosen = {*self._donated.among(args), *self._donated.names}
        owners = [
            place
            for place, value in (*enumerate(args), *sorted(kwargs.items()))
            for _ in self._flatten(value)[0]
        ]
        return tuple(i for i, place in enumerate(owners) if place in chosen)

    def _leaf_names(self, dynamic: Any) -> list[str]:
        """As `jax.jit` has them, such as `params['w']`."""
        positional, trees = list[str](), self._jax.tree_util
        with contextlib.suppress(TypeError, ValueError):
            for name, parameter in inspect.signature(self._function).parameters.items():
                if parameter.kind is parameter.VAR_POSITIONAL:
                    positional += [f"{name}[{i}]" for i in range(len(dynamic[0]))]
                positional.append(name)
        positional += [f"args[{i}]" for i in range(len(positional), len(dynamic[0]))]
        return [
            (place.key if group.idx else positional[place.idx]) + trees.keystr(tuple(path))
            for (group, place, *path), _ in trees.tree_leaves_with_path(dynamic)
        ]

    def _of_leaves(self, tree: Any, static: Any) -> Callable[..., Any]:
        def main(*leaves: Any) -> Any:
            args, kwargs = tree.unflatten(leaves)
            args = list(args)
            for place, value, _ in static:
                (args if isinstance(place, int) else kwargs)[place] = value
            return self._function(*args, **kwargs)

        main.__name__ = self._name
        return main

    def _compile(
        self, function: Any, leaves: list[Any], donated: tuple[int, ...], names: list[str]
    ) -> _Compiled:
        from ..importers.jax.lowering import lower

        progress.stage("Tracing with JAX")
        jax, pure = self._jax, lower(function, leaves, donated, names)
        model = MlirText(Source(pure.text, f"<{self._name}>"), pure.weights)
        # The keys of callbacks are new each time, so the cache would never find the program again.
        options: dict[str, Any] = (
            self._options | {"cache": False} if pure.callbacks else self._options
        )
        program = compile(model, **options)
        arguments, (results, tree) = [*leaves, *pure.captured], self._flatten(pure.results)
        # A ref's new value may lie in a donated array, which JAX could read after it has changed.
        copied = range(len(pure.written) if donated else 0)
        outputs: list[tuple[int, _Convert]] = [(len(results) + i, np.copy) for i in copied]
        results += [arguments[i] for i in pure.written]
        outputs += [(i, c) for i, x in enumerate(results) if (c := _from_array(jax, x.dtype))]
        refs = [i for i, x in enumerate(arguments) if isinstance(x, jax.Ref)]
        return _Compiled(
            program, [], outputs, tree, pure.captured, refs, pure.written, pure.callbacks
        )


def _read_refs(jax: Any, compiled: _Compiled, leaves: list[Any]) -> dict[int, Any] | None:
    """Put values among the leaves for all refs, and return those by position.

    Returns None if JAX is tracing the caller, as their values are then not yet known.
    """
    leaves += compiled.captured
    refs = {position: leaves[position] for position in compiled.refs}
    if len(set(map(id, refs.values()))) < len(refs):
        raise InputError("a ref is passed twice, or is both passed and closed over")
    for position, ref in refs.items():
        leaves[position] = ref[...]
    return None if any(isinstance(leaves[i], jax.core.Tracer) for i in refs) else refs


def _several(given: T | Iterable[T] | None, kind: type[T], option: str) -> tuple[T, ...]:
    items = () if given is None else tuple(one_or_many(given))
    if not all(isinstance(item, kind) for item in items):
        raise InputError(f"{option} must be one {kind.__name__} or several, but is {given!r}")
    return items


def _choose(function: Any, stem: str, argnums: _Positions, argnames: _Names) -> _Chosen:
    """As in `jax.jit`, positions given alone imply the names, and names alone the positions."""
    positions = _several(argnums, int, f"{stem}_argnums")
    names = _several(argnames, str, f"{stem}_argnames")
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return _Chosen(positions, names)
    kinds = {parameter.kind for parameter in parameters}
    count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    keywords = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    for position in positions:
        if inspect.Parameter.VAR_POSITIONAL not in kinds and not -count <= position < count:
            message = f"the function has {count} positional parameters"
            raise InputError(f"{stem}_argnums has {position}, but {message}")
    for name in names:
        if inspect.Parameter.VAR_KEYWORD not in kinds and name not in keywords:
            raise InputError(f"{stem}_argnames has {name!r}, which is no parameter of the function")
    either = {i: p.name for i, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD}
    if argnames is None:
        names = tuple(either[i] for i in positions if i in either)
    elif argnums is None:
        positions = tuple(i for i, name in either.items() if name in names)
    return _Chosen(positions, names)


def _is_key(jax: Any, dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def _to_array(jax: Any, leaf: Any) -> _Convert | None:
    dtype = jax.typeof(leaf).dtype
    if _is_key(jax, dtype):
        return lambda key: np.asarray(jax.random.key_data(key))
    if type(leaf) is np.ndarray and leaf.dtype == dtype:
        return None
    return functools.partial(np.asarray, dtype=dtype)


def _from_array(jax: Any, dtype: Any) -> _Convert | None:
    if _is_key(jax, dtype):
        return functools.partial(jax.random.wrap_key_data, dtype=dtype)
    if dtype == jax.dtypes.float0:  # The gradient of an integer, which is lowered to booleans.
        return lambda array: np.zeros(array.shape, dtype)
    return None


def _writable(array: Any) -> Any:
    """A JAX array never changes, so a donated one is copied. The result is then ours to reuse."""
    return array if array.flags.writeable else array.copy()
