"""The builtins, `itertools` and `heapq`, wherever they take a generator or call a program's function."""

import itertools
from collections.abc import Iterable
from typing import Any

from wayline.engine.programs.prelude.base import Function, Lazy, Object, builtin, callee, drained, mends, truth
from wayline.engine.programs.prelude.objects import NOTHING, TIMES, less, mended, plus

sums_in_order = [False]
"""Whether floats are added one by one, as before Python 3.12. The host sets it."""


@builtin("any")
def any_of(items: Iterable[Any]) -> bool:
    for item in items:
        if truth(item):
            return True
    return False


@builtin("all")
def all_of(items: Iterable[Any]) -> bool:
    for item in items:
        if not truth(item):
            return False
    return True


@builtin("sum")
def sum_of(items: Iterable[Any], /, start: Any = 0) -> Any:
    total = start
    if (sums_in_order[0] or type(start) in TIMES) and not isinstance(start, str):
        for item in items:
            total = plus(total, item) if type(total) in TIMES else total + item
        return total
    return sum(drained(items), start)


@builtin("zip")
def zipped(*iterables: Iterable[Any], strict: bool = False) -> Lazy:
    if not iterables:
        return Lazy([], iter)
    each = [iter(items) for items in iterables]

    def row(_: None) -> list[Any]:
        found: list[Any] = []
        for items in each:
            found.append(next(items, NOTHING))
            if found[-1] is NOTHING:
                if strict:
                    check_all_ended(each, len(found) - 1)
                raise StopIteration
        return [tuple(found)]

    return Lazy(itertools.repeat(None), row)


def check_all_ended(iterators: list[Any], ended: int) -> None:
    for place in range(1, len(iterators)):
        if place == ended or (not ended and next(iterators[place], NOTHING) is not NOTHING):
            others = "argument 1" if place == 1 else f"arguments 1-{place}"
            raise ValueError(f"zip() argument {place + 1} is {'shorter' if ended else 'longer'} than {others}")


@builtin("enumerate")
def enumerated(iterable: Iterable[Any], start: int = 0) -> Lazy:
    numbers = itertools.count(start)
    return Lazy(iterable, lambda item: [(next(numbers), item)])


def starmap(function: Function, rows: Iterable[Any]) -> Lazy:
    apply = callee(function)
    return Lazy(rows, lambda row: [apply(*drained(row))])


@builtin("map")
def mapped(function: Function, items: Iterable[Any], *others: Iterable[Any]) -> Lazy:
    apply = callee(function)
    return starmap(function, zipped(items, *others)) if others else Lazy(items, lambda item: [apply(item)])


@builtin("filter")
def filtered(function: Function | None, items: Iterable[Any]) -> Lazy:
    test = callee(function or bool)
    return Lazy(items, lambda item: [item] if truth(test(item)) else [])


@builtin("reversed")
def backwards(items: Any) -> Lazy:
    return Lazy(reversed(list(items) if hasattr(items, "attributes_") else items), lambda item: [item])


# Order


def keys_of(values: list[Any], key: Any) -> list[Any]:
    apply = callee(key)
    return values if key is None else [apply(value) for value in values]


def is_ordered_by_us(key: Any) -> bool:
    if isinstance(key, (list, tuple)):
        return True in [is_ordered_by_us(part) for part in key]
    return isinstance(key, Object) or mended(key, "<", key) is not None


@builtin("sorted")
def sorted_list(items: Iterable[Any], /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    values = [item for item in items]
    keys = keys_of(values, key)
    if not is_ordered_by_us(keys[:1]):
        try:
            return [values[place] for place in sorted(range(len(keys)), key=lambda at: keys[at], reverse=reverse)]
        except TypeError:
            pass
    step = -1 if reverse else 1
    return [values[place] for place in merge_sorted(list(range(len(keys)))[::step], keys)[::step]]


def merge_sorted(places: list[int], keys: list[Any]) -> list[int]:
    if len(places) < 2:
        return places
    left, right = merge_sorted(places[: len(places) // 2], keys), merge_sorted(places[len(places) // 2 :], keys)
    merged, taken = [], 0
    for place in left:
        while taken < len(right) and less(keys[right[taken]], keys[place]):
            merged.append(right[taken])
            taken += 1
        merged.append(place)
    return merged + right[taken:]


@mends(list, "sort")
def sort(items: list[Any], **options: Any) -> None:
    items[:] = sorted_list(items, **options)


def extreme(choose: Any, given: Any, key: Any, options: dict[str, Any]) -> Any:
    values = [item for item in (given[0] if len(given) == 1 else given)]
    if not values:
        return choose(values, **options)
    keys, best = keys_of(values, key), 0
    for place in range(1, len(keys)):
        if less(keys[place], keys[best]) if choose is min else less(keys[best], keys[place]):
            best = place
    return values[best]


@builtin("min")
def least(*given: Any, key: Any = None, **options: Any) -> Any:
    return extreme(min, given, key, options)


@builtin("max")
def most(*given: Any, key: Any = None, **options: Any) -> Any:
    return extreme(max, given, key, options)


class Compared(Object):
    """The key that `functools.cmp_to_key` makes."""

    def __init__(self, compare: Function, value: Any) -> None:
        self.compare, self.value = compare, value

    def __lt__(self, other: "Compared") -> Any:
        return less(self.compare(self.value, other.value), 0)

    def __eq__(self, other: Any) -> Any:
        return self.compare(self.value, other.value) == 0


# itertools


def chained(iterables: Iterable[Any]) -> Lazy:
    return Lazy(iterables, lambda items: items)


def take_while(test: Function, items: Iterable[Any]) -> Lazy:
    def step(item: Any) -> list[Any]:
        if not truth(test(item)):
            taken.items = iter([])
            return []
        return [item]

    taken = Lazy(items, step)
    return taken


def drop_while(test: Function, items: Iterable[Any]) -> Lazy:
    rest = iter(items)
    return Lazy(rest, lambda item: [] if truth(test(item)) else chained([[item], rest]))


def sliced(items: Iterable[Any], *bounds: Any) -> Lazy:
    source, places, taken = iter(items), itertools.islice(itertools.count(), *bounds), [0]

    def step(place: int) -> list[Any]:
        for _ in range(place - taken[0]):
            next(source)
        taken[0] = place + 1
        return [next(source)]

    return Lazy(places, step)


def batched(items: Iterable[Any], n: int) -> Lazy:
    source = iter(items)
    return take_while(len, Lazy(itertools.repeat(None), lambda _: [tuple(drained(sliced(source, n)))]))


def pairwise(items: Iterable[Any]) -> Lazy:
    last: list[Any] = []

    def step(item: Any) -> list[Any]:
        last[:] = [*last[-1:], item]
        return [tuple(last)] if last[1:] else []

    return Lazy(items, step)


def zip_longest(*iterables: Iterable[Any], fillvalue: Any = None) -> Lazy:
    each = [iter(items) for items in iterables]

    def row(_: None) -> list[Any]:
        found = [next(items, NOTHING) for items in each]
        if False not in [item is NOTHING for item in found]:
            raise StopIteration
        return [tuple([fillvalue if item is NOTHING else item for item in found])]

    return Lazy(itertools.repeat(None), row)


@builtin("iter")
def iterator(source: Any, *end: Any) -> Any:
    if not end:
        return iter(source)
    return take_while(lambda item: item != end[0], Lazy(itertools.repeat(None), lambda _: [source()]))


def accumulate(iterable: Iterable[Any], func: Any = None, *, initial: Any = None) -> Lazy:
    total: list[Any] = []

    def step(item: Any) -> list[Any]:
        total[:] = [(func or plus)(total[0], item) if total else item]
        return total[:]

    return Lazy(iterable if initial is None else chained([[initial], iterable]), step)


def grouped(iterable: Iterable[Any], key: Any = None) -> Lazy:
    """Return `itertools.groupby`. A group ends when the next is asked for, as in Python."""
    source, apply = iter(iterable), callee(key)
    ahead: list[Any] = []
    """The item that has been read and not given, with its key."""
    groups: list[Lazy] = []

    def look_ahead() -> bool:
        if not ahead:
            for item in source:
                ahead.extend([item, item if key is None else apply(item)])
                break
        return bool(ahead)

    def next_of(own: Any) -> list[Any]:
        if not look_ahead() or ahead[1] != own:
            raise StopIteration
        return [(ahead.pop(), ahead.pop())[1]]

    def next_group(_: None) -> list[Any]:
        if groups:
            drained(groups[0])
            groups.pop().items = iter([])
        if not look_ahead():
            raise StopIteration
        groups.append(Lazy(itertools.repeat(ahead[1]), next_of))
        return [(ahead[1], groups[0])]

    return Lazy(itertools.repeat(None), next_group)


# heapq. A heap's order shows when it is printed, so items move as they do in CPython.


def lift(heap: list[Any], place: int, top: int) -> None:
    while place > top and less(heap[place], heap[(place - 1) // 2]):
        parent = (place - 1) // 2
        heap[place], heap[parent], place = heap[parent], heap[place], parent


def settle(heap: list[Any], top: int) -> None:
    """Move an item down to a leaf along the smaller children, and then up to where it belongs."""
    place = top
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        if child + 1 < len(heap) and not less(heap[child], heap[child + 1]):
            child += 1
        heap[place], heap[child], place = heap[child], heap[place], child
    lift(heap, place, top)


def heappush(heap: list[Any], item: Any) -> None:
    heap.append(item)
    lift(heap, len(heap) - 1, 0)


def heapreplace(heap: list[Any], item: Any) -> Any:
    first, heap[0] = heap[0], item
    settle(heap, 0)
    return first


def heappop(heap: list[Any]) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heapify(heap: list[Any]) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        settle(heap, top)


def merged(*iterables: Iterable[Any], key: Any = None, reverse: bool = False) -> Lazy:
    """Return `heapq.merge`, which does not sort what is out of order."""
    sources = [iter(items) for items in iterables]
    heads: dict[int, Any] = {}

    def step(_: None) -> list[Any]:
        for place in range(len(sources)):
            if place not in heads:
                heads[place] = next(sources[place], NOTHING)
        left = [place for place in range(len(sources)) if heads[place] is not NOTHING]
        if not left:
            raise StopIteration
        return [heads.pop((most if reverse else least)(left, key=lambda place: keys_of([heads[place]], key)[0]))]

    return Lazy(itertools.repeat(None), step)
