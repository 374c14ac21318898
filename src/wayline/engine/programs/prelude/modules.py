"""The modules that a program may import, with each member that is known to agree with CPython.

A member is Monty's own, or the prelude's, or `remote`, which means that CPython runs it.
"""

import binascii
import collections
import copy
import csv
import datetime
import decimal
import fnmatch
import functools
import hashlib
import itertools
import math
import posixpath
import random
import time
import typing
import unicodedata
from typing import Any

from wayline.engine.programs.prelude.base import (
    CLASS_MEMBERS,
    CONSTRUCTORS,
    Function,
    Object,
    callee,
    drained,
    draining,
    truth,
)
from wayline.engine.programs.prelude.calls import seconds_now
from wayline.engine.programs.prelude.errors import caught, remote
from wayline.engine.programs.prelude.iterators import (
    Compared,
    accumulate,
    batched,
    chained,
    drop_while,
    filtered,
    grouped,
    heapify,
    heappop,
    heappush,
    heapreplace,
    keys_of,
    merged,
    pairwise,
    sliced,
    sorted_list,
    starmap,
    take_while,
    zip_longest,
)
from wayline.engine.programs.prelude.numbers import UUID, Fraction, naming_uuids, new_uuid, uuid_of
from wayline.engine.programs.prelude.objects import (
    attribute,
    divided,
    is_instance,
    less,
    method,
    minus,
    plus,
    times,
)
from wayline.engine.programs.prelude.records import Field, Member, dataclass, dumped, replaced, total_ordering
from wayline.engine.programs.prelude.texts import (
    DictWriter,
    Match,
    ParseResult,
    Pattern,
    RowWriter,
    SequenceMatcher,
    SplitResult,
    StringIO,
    Template,
    compiled,
    json_dumps,
    json_loads,
    matching,
    splitting_urls,
    substituting,
)
from wayline.engine.programs.prelude.times import UTC, ZoneInfo, at_time, strptime, timetuple


def native(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def taking_generators(module: Any, names: str) -> dict[str, Any]:
    return {name: draining(getattr(module, name)) for name in names.split()}


def in_cpython(module: str, names: str) -> dict[str, Any]:
    return {name: remote(f"{module}.{name}") for name in names.split()}


def statistics_named(names: str) -> dict[str, Any]:
    statistic = remote("statistic")

    def apply(name: str, /, *args: Any, **kwargs: Any) -> Any:
        return statistic(name, decimal.getcontext().prec, decimal.getcontext().rounding, *args, **kwargs)

    return {name: functools.partial(apply, name) for name in names.split()}


def numbered(names: str, first: int) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), first)}


def item_getter(*keys: Any) -> Function:
    return lambda value: value[keys[0]] if len(keys) == 1 else tuple([value[key] for key in keys])


def attribute_getter(*names: str) -> Function:
    def get(value: Any) -> Any:
        found = [functools.reduce(attribute, name.split("."), value) for name in names]
        return found[0] if len(names) == 1 else tuple(found)

    return get


def bisecting(is_right: bool) -> Function:
    def find(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
        hi = len(a) if hi is None else hi
        while lo < hi:
            middle = (lo + hi) // 2
            own = keys_of([a[middle]], key)[0]
            lo, hi = (lo, middle) if (less(x, own) if is_right else not less(own, x)) else (middle + 1, hi)
        return lo

    return find


def inserting(is_right: bool) -> Function:
    find = bisecting(is_right)
    return lambda a, x, *bounds, key=None: a.insert(find(a, keys_of([x], key)[0], *bounds, key=key), x)


class Suppress(Object):
    def __init__(self, *kinds: Any) -> None:
        self.kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: Any, error: Any, traceback: Any) -> bool:
        return isinstance(error, Exception) and is_instance(caught(error), self.kinds)


class Chain:
    pass


CONSTRUCTORS[Chain] = lambda *iterables: chained(iterables)
CLASS_MEMBERS[Chain, "from_iterable"] = chained
DAYS = [datetime.date(2024, 1, number) for number in range(1, 8)]
MONTHS = [datetime.date(2024, number, 1) for number in range(1, 13)]
LETTERS = "abcdefghijklmnopqrstuvwxyz"
PUNCTUATION = "".join([chr(code) for code in range(33, 127) if not chr(code).isalnum()])
ROUNDINGS = "ROUND_UP ROUND_DOWN ROUND_CEILING ROUND_FLOOR ROUND_HALF_UP ROUND_HALF_DOWN ROUND_HALF_EVEN ROUND_05UP"

MODULES: dict[str, dict[str, Any]] = {
    "base64": {
        **in_cpython("base64", "b64encode b64decode urlsafe_b64encode urlsafe_b64decode b32encode b32decode b16encode"),
        **in_cpython("base64", "b16decode standard_b64encode standard_b64decode encodebytes decodebytes a85encode"),
        **in_cpython("base64", "a85decode b85encode b85decode b32hexencode b32hexdecode"),
    },
    "binascii": native(binascii, "hexlify unhexlify crc32"),
    "bisect": {
        **{name: bisecting("left" not in name) for name in ("bisect", "bisect_left", "bisect_right")},
        **{name: inserting("left" not in name) for name in ("insort", "insort_left", "insort_right")},
    },
    "calendar": {
        **in_cpython("calendar", "weekday monthcalendar leapdays timegm"),
        **numbered("MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY", 0),
        "monthrange": functools.cache(remote("calendar.monthrange")),
        "isleap": functools.cache(remote("calendar.isleap")),
        "day_name": [day.strftime("%A") for day in DAYS],
        "day_abbr": [day.strftime("%a") for day in DAYS],
        "month_name": ["", *[day.strftime("%B") for day in MONTHS]],
        "month_abbr": ["", *[day.strftime("%b") for day in MONTHS]],
    },
    "collections": {**native(collections, "Counter defaultdict deque namedtuple"), "OrderedDict": dict},
    "contextlib": {"suppress": Suppress},
    "copy": native(copy, "copy deepcopy"),
    "csv": {
        "writer": RowWriter,
        "DictWriter": DictWriter,
        **native(csv, "QUOTE_ALL QUOTE_MINIMAL QUOTE_NONE QUOTE_NONNUMERIC"),
        **taking_generators(csv, "reader DictReader"),
    },
    "dataclasses": {
        "dataclass": dataclass,
        "field": Field,
        "fields": lambda value: tuple(value.fields_.values()),
        "asdict": dumped,
        "astuple": lambda value: dumped(value, tuple),
        "replace": replaced,
        "is_dataclass": lambda value: hasattr(value, "fields_"),
    },
    "datetime": {
        **native(datetime, "date datetime time timedelta timezone"),
        "UTC": UTC,
        "MINYEAR": 1,
        "MAXYEAR": 9999,
    },
    "decimal": native(decimal, f"Decimal Context getcontext setcontext localcontext {ROUNDINGS}"),
    "difflib": {
        **in_cpython("difflib", "get_close_matches unified_diff ndiff"),
        "SequenceMatcher": SequenceMatcher,
    },
    "email.utils": in_cpython("email.utils", "parseaddr getaddresses formataddr parsedate_to_datetime format_datetime"),
    "enum": {"Enum": Member, "IntEnum": Member, "StrEnum": Member, "auto": lambda: None, "unique": lambda kind: kind},
    "fnmatch": taking_generators(fnmatch, "fnmatch fnmatchcase filter"),
    "fractions": {"Fraction": Fraction},
    "functools": {
        **native(functools, "cache lru_cache"),
        "partial": lambda function, /, *args, **kwargs: functools.partial(callee(function), *args, **kwargs),
        "reduce": lambda function, items, *start: functools.reduce(callee(function), drained(items), *start),
        "cmp_to_key": lambda compare: functools.partial(Compared, compare),
        "total_ordering": total_ordering,
        "wraps": lambda wrapped: lambda wrapper: wrapper,
    },
    "hashlib": {
        **native(hashlib, "md5 sha1 sha224 sha256 sha384 sha512 sha3_224 sha3_256 sha3_384 sha3_512 shake_128"),
        **native(hashlib, "shake_256 blake2b blake2s new pbkdf2_hmac"),
    },
    "heapq": {
        "heapify": heapify,
        "heappush": heappush,
        "heappop": heappop,
        "heapreplace": heapreplace,
        "heappushpop": lambda heap, item: heapreplace(heap, item) if heap and less(heap[0], item) else item,
        "merge": merged,
        "nlargest": lambda n, iterable, key=None: sorted_list(iterable, key=key, reverse=True)[: max(n, 0)],
        "nsmallest": lambda n, iterable, key=None: sorted_list(iterable, key=key)[: max(n, 0)],
    },
    "hmac": in_cpython("hmac", "digest compare_digest"),
    "html": in_cpython("html", "escape unescape"),
    "io": {"StringIO": StringIO},
    "itertools": {
        "count": lambda start=0, step=1: accumulate(itertools.repeat(step), initial=start),
        "pairwise": pairwise,
        "repeat": itertools.repeat,
        "zip_longest": zip_longest,
        **taking_generators(itertools, "cycle compress tee product permutations"),
        **taking_generators(itertools, "combinations combinations_with_replacement"),
        "accumulate": accumulate,
        "batched": batched,
        "chain": Chain,
        "dropwhile": drop_while,
        "filterfalse": lambda test, items: filtered(lambda item: not truth((test or bool)(item)), items),
        "groupby": grouped,
        "islice": sliced,
        "starmap": starmap,
        "takewhile": take_while,
    },
    "json": {
        "loads": json_loads,
        "load": lambda file, **options: json_loads(file.read(), **options),
        "dumps": json_dumps,
        "dump": lambda value, file, **options: [file.write(json_dumps(value, **options)), None][1],
    },
    "math": {
        **native(math, "pi e tau inf nan ceil floor trunc fabs fmod modf copysign remainder isclose isfinite isinf"),
        **native(math, "isnan sqrt isqrt pow exp exp2 expm1 log log2 log10 log1p gcd lcm factorial comb perm erf"),
        **native(math, "sin cos tan asin acos atan atan2 sinh cosh tanh degrees radians frexp ldexp"),
        **taking_generators(math, "fsum prod"),
        **in_cpython("math", "cbrt hypot dist gamma lgamma erfc asinh acosh atanh nextafter ulp"),
    },
    "operator": {
        "itemgetter": item_getter,
        "attrgetter": attribute_getter,
        "methodcaller": lambda name, /, *args, **kwargs: lambda value: method(value, name)(*args, **kwargs),
        "add": plus,
        "sub": minus,
        "mul": times,
        "truediv": divided,
        "neg": lambda one: -one,
        "or_": lambda one, other: one | other,
        "and_": lambda one, other: one & other,
        "eq": lambda one, other: one == other,
        "ne": lambda one, other: one != other,
        "lt": less,
        "le": lambda one, other: less(one, other, True),
        "gt": lambda one, other: less(other, one),
        "ge": lambda one, other: less(other, one, True),
    },
    "os.path": native(posixpath, "basename dirname join normpath split splitext"),
    "random": {
        **native(random, "Random seed random uniform randint randrange shuffle gauss getrandbits"),
        **taking_generators(random, "choice choices sample"),
        **native(random, "randbytes triangular normalvariate lognormvariate expovariate betavariate gammavariate"),
    },
    "re": {
        **{name: matching(name) for name in ("search", "match", "fullmatch", "findall", "finditer")},
        **{"I": 2, "M": 8, "S": 16, "U": 32, "X": 64, "A": 256},
        **{"IGNORECASE": 2, "MULTILINE": 8, "DOTALL": 16, "UNICODE": 32, "VERBOSE": 64, "ASCII": 256, "NOFLAG": 0},
        "compile": compiled,
        "escape": remote("re.escape"),
        "split": lambda pattern, string, maxsplit=0, flags=0: compiled(pattern, flags).split(string, maxsplit),
        "sub": substituting("sub"),
        "subn": substituting("subn"),
        "Match": Match,
        "Pattern": Pattern,
    },
    "shlex": in_cpython("shlex", "split quote join"),
    "statistics": {
        **statistics_named("mean fmean geometric_mean harmonic_mean median median_low median_high quantiles"),
        **statistics_named("mode multimode stdev pstdev variance pvariance correlation covariance"),
    },
    "string": {
        "ascii_lowercase": LETTERS,
        "ascii_uppercase": LETTERS.upper(),
        "ascii_letters": LETTERS + LETTERS.upper(),
        "digits": "0123456789",
        "hexdigits": "0123456789abcdefABCDEF",
        "punctuation": PUNCTUATION,
        "whitespace": " \t\n\r\x0b\x0c",
        "capwords": remote("string.capwords"),
        "Template": Template,
    },
    "textwrap": in_cpython("textwrap", "wrap fill shorten dedent indent"),
    "time": {
        "time": seconds_now,
        "monotonic": seconds_now,
        "perf_counter": seconds_now,
        "time_ns": lambda: int(seconds_now() * 1_000_000) * 1000,
        "gmtime": at_time(time.gmtime),
        "localtime": at_time(time.localtime),
        "ctime": at_time(time.ctime),
        "asctime": lambda when=None: time.asctime(when or time.localtime(seconds_now())),
        "strptime": lambda text, form: timetuple(strptime(text, form)),
        "mktime": time.mktime,
        "strftime": lambda form, when=None: time.strftime(form, when or time.localtime(seconds_now())),
    },
    "typing": {
        **native(typing, "Any Callable Dict FrozenSet Iterable Iterator List Literal Mapping Optional Sequence Set"),
        **native(typing, "Tuple Type Union Annotated ClassVar Final"),
        **{"NamedTuple": Object, "TypedDict": dict, "NotRequired": None, "cast": lambda kind, value: value},
    },
    "unicodedata": {
        **native(unicodedata, "normalize category combining name lookup"),
        **in_cpython("unicodedata", "digit numeric east_asian_width is_normalized"),
    },
    "urllib.parse": {
        **in_cpython("urllib.parse", "quote quote_plus unquote unquote_plus urlencode urljoin parse_qs parse_qsl"),
        "urlparse": splitting_urls(ParseResult, remote("urllib.parse.urlparse")),
        "urlsplit": splitting_urls(SplitResult, remote("urllib.parse.urlsplit")),
        **in_cpython("urllib.parse", "urlunparse urlunsplit"),
    },
    "uuid": {
        "UUID": UUID,
        "uuid4": new_uuid,
        "uuid3": naming_uuids("uuid3"),
        "uuid5": naming_uuids("uuid5"),
        **{
            f"NAMESPACE_{name}": uuid_of(f"6ba7b81{digit}-9dad-11d1-80b4-00c04fd430c8")
            for name, digit in {"DNS": 0, "URL": 1, "OID": 2, "X500": 4}.items()
        },
    },
    "zlib": in_cpython("zlib", "crc32 adler32"),
    "zoneinfo": {"ZoneInfo": ZoneInfo},
}


class Module:
    pass


@functools.cache
def module_named(name: str) -> Module:
    """Return a module, or a package that has only the modules of the table."""
    module = Module()
    members = dict(MODULES.get(name, {}))
    for inner in [each for each in MODULES if each.startswith(f"{name}.")]:
        members[inner.rpartition(".")[2]] = module_named(inner)
    for member in members:
        setattr(module, member, members[member])
    return module
