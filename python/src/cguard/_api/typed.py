"""What type checkers see of a cached function. Nothing here runs.

`key`, `invalidate` and `created` take the function's arguments, less those in `ignore`. Types cannot drop
a parameter by its name, so there are three cases: none ignored, only `self` or `cls`, and any others.
"""

from collections.abc import Callable, Iterable
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Protocol, TypeVar, overload

from cguard._cache.stats import Stats

P = ParamSpec("P")
Q = ParamSpec("Q")
K = ParamSpec("K")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
R = TypeVar("R")
First = TypeVar("First", contravariant=True)
Result = TypeVar("Result", covariant=True)
Done = TypeVar("Done", covariant=True)
Warm = TypeVar("Warm", covariant=True)

OnlySelf = Literal["self"] | list[Literal["self"]] | tuple[Literal["self"]]
OnlyCls = Literal["cls"] | list[Literal["cls"]] | tuple[Literal["cls"]]


class Calls(Protocol[P]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any: ...


class Common(Protocol[Done, Warm]):
    stats: Stats

    def invalidate_all(self) -> Done:
        """Drop every entry of this function."""

    def warm(self, calls: Iterable[Any], concurrency: int = 8) -> Warm:
        """Each call is an argument, or a tuple of them."""


class AnyCached(Common[Done, Warm], Protocol[P, Result, Done, Warm]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result: ...

    @property
    def key(self) -> Any: ...

    @property
    def invalidate(self) -> Any: ...

    @property
    def created(self) -> Any: ...


class Exact(Common[Done, Warm], Protocol[P, K, Result, Done, Warm]):
    """It is called with P, and its key is made of K."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result: ...

    @overload
    def __get__(self, instance: None, owner: type, /) -> "Exact[P, K, Result, Done, Warm]": ...

    @overload
    def __get__(
        self: "Calls[Concatenate[A, Q]]", instance: A, owner: type, /
    ) -> "Exact[Q, K, Result, Done, Warm]": ...

    @overload
    def __get__(self, instance: object, owner: type, /) -> "Exact[P, K, Result, Done, Warm]": ...

    def key(self, *args: K.args, **kwargs: K.kwargs) -> str: ...

    def invalidate(self, *args: K.args, **kwargs: K.kwargs) -> Done:
        """Call after the row's change is committed."""

    def created(self, *args: K.args, **kwargs: K.kwargs) -> Done:
        """Call after a new row is committed: adds its id to the filter, and clears a cached absence."""


class Takes(Protocol[First, Result]):
    @overload
    def __call__(self, first: First, /, *args: Any, **kwargs: Any) -> Result: ...

    @overload
    def __call__(self, **kwargs: Any) -> Result: ...


class TakesSome(Protocol[R]):
    """A method that takes some of the function's arguments. Its first must suit one of the parameters."""

    @overload
    def __get__(self, of: Callable[Concatenate[Any, Any, Any, Any, Q], Any], _: Any, /) -> Takes[Any, R]: ...

    @overload
    def __get__(self, of: Callable[Concatenate[A, B, C, Q], Any], _: Any, /) -> Takes[A | B | C, R]: ...

    @overload
    def __get__(self, of: Callable[Concatenate[A, B, Q], Any], _: Any, /) -> Takes[A | B, R]: ...

    @overload
    def __get__(self, of: object, _: Any, /) -> Takes[Any, R]: ...


class Loose(Common[D, Warm], Generic[P, Result, D, Warm]):
    """It is called with P, and its key is made of some of that."""

    key: TakesSome[str]
    invalidate: TakesSome[D]
    created: TakesSome[D]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result:
        raise NotImplementedError

    @overload
    def __get__(self, instance: None, owner: type, /) -> "Loose[P, Result, D, Warm]": ...

    @overload
    def __get__(
        self: "Calls[Concatenate[A, Q]]", instance: A, owner: type, /
    ) -> "Loose[Q, Result, D, Warm]": ...

    @overload
    def __get__(self, instance: object, owner: type, /) -> "Loose[P, Result, D, Warm]": ...

    def __get__(self, instance: object, owner: type, /) -> Any: ...


class IgnoringSelf(Protocol[Done, Warm]):
    """The decorator of a method whose `self` is ignored."""

    def __call__(
        self, function: Callable[Concatenate[A, P], R], /
    ) -> Exact[Concatenate[A, P], P, R, Done, Warm]: ...
