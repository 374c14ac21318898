"""Fractions and UUIDs, and the parts of `int`, `float` and `Decimal` that Monty lacks."""

import decimal
import math
from typing import Any

from wayline.engine.programs.prelude.base import CLASS_MEMBERS, RECEIVERS, Function, Object, bare, constructs, mends
from wayline.engine.programs.prelude.calls import call
from wayline.engine.programs.prelude.errors import remote


def reading_digits(kind: type, in_cpython: Function) -> Function:
    """Return `int` or `float`. Monty reads only ASCII's digits."""

    def read(given: Any = 0, /, base: int | None = None) -> Any:
        try:
            return kind(given) if base is None else kind(given, base)
        except (ValueError, TypeError):
            if not isinstance(bare(given), str) or (type(given) is str and given.isascii()):
                raise
        return in_cpython(given) if base is None else in_cpython(given, base)

    return read


constructs(int)(reading_digits(int, remote("builtins.int")))
constructs(float)(reading_digits(float, remote("builtins.float")))
constructs(decimal.Decimal)(lambda value="0": decimal.Decimal(bare(value)))
CLASS_MEMBERS[decimal.Decimal, "from_float"] = decimal.Decimal
CLASS_MEMBERS[int, "from_bytes"] = remote("builtins.int.from_bytes")
mends(int, "to_bytes")(remote("builtins.int.to_bytes"))
mends((int, float), "real", True)(lambda number: number)
mends(int, "numerator", True)(lambda number: number)
mends(int, "denominator", True)(lambda number: 1)
read_fraction, read_uuid, named_uuid = remote("read_fraction"), remote("read_uuid"), remote("named_uuid")


class Fraction(Object):
    def __init__(self, numerator: Any = 0, denominator: Any = 1) -> None:
        above, below = read_fraction(numerator) if isinstance(numerator, str) else numerator.as_integer_ratio()
        other_above, other_below = denominator.as_integer_ratio()
        above, below = above * other_below, below * other_above
        if below == 0:
            raise ZeroDivisionError(f"Fraction({above}, 0)")
        common = math.gcd(above, below) * (-1 if below < 0 else 1)
        self.numerator, self.denominator = above // common, below // common

    def as_integer_ratio(self) -> tuple[int, int]:
        return self.numerator, self.denominator

    def limit_denominator(self, max_denominator: int = 1_000_000) -> "Fraction":
        return Fraction(*read_fraction(str(self), max_denominator))

    def beside_(self, other: Any) -> tuple[Any, Any]:
        """Return two numbers that compare as this one and the other do."""
        if isinstance(other, float) and not math.isfinite(other):
            return 0, other
        above, below = other.as_integer_ratio()
        return self.numerator * below, above * self.denominator

    def __eq__(self, other: Any) -> bool:
        is_number = isinstance(other, int | float | decimal.Decimal | Fraction)
        return is_number and bool(self.beside_(other)[0] == self.beside_(other)[1])

    def __hash__(self) -> int:
        return hash(self.numerator if self.denominator == 1 else float(self))

    def __float__(self) -> float:
        return float(self.numerator / self.denominator)

    def __floor__(self) -> int:
        return int(self.numerator // self.denominator)

    def __ceil__(self) -> int:
        return int(-(-self.numerator // self.denominator))

    def __int__(self) -> int:
        return self.__ceil__() if self.numerator < 0 else self.__floor__()

    def __round__(self, digits: int | None = None) -> Any:
        if digits is not None:
            scale = Fraction(10**digits) if digits >= 0 else Fraction(1, 10**-digits)
            return Fraction(round(Fraction(self, Fraction(1, scale))), scale)
        whole, rest = divmod(2 * self.numerator + self.denominator, 2 * self.denominator)
        return whole - 1 if rest == 0 and whole % 2 else whole

    def __divmod__(self, other: Any) -> Any:
        one: Any = self
        return one // other, one % other

    def __neg__(self) -> "Fraction":
        return Fraction(-self.numerator, self.denominator)

    def __abs__(self) -> "Fraction":
        return Fraction(abs(self.numerator), self.denominator)

    def __bool__(self) -> bool:
        return bool(self.numerator)

    def __pow__(self, power: Any) -> Any:
        power = power.numerator if isinstance(power, Fraction) and power.denominator == 1 else power
        if not isinstance(power, int):
            return float(self) ** float(power)
        above, below = self.as_integer_ratio()[:: -1 if power < 0 else 1]
        return Fraction(above ** abs(power), below ** abs(power))

    def __str__(self) -> str:
        return str(self.numerator) if self.denominator == 1 else f"{self.numerator}/{self.denominator}"

    def __repr__(self) -> str:
        return f"Fraction({self.numerator}, {self.denominator})"

    def marked_(self) -> Any:
        return "Fraction", None, str(self)


def give_fractions(name: str, operation: Function, has_unit: bool) -> None:
    """Give fractions an operator, which is applied to two numerators over one denominator."""

    def apply(one: Any, other: Any) -> Any:
        if isinstance(one, float) or isinstance(other, float):
            return operation(float(one), float(other), 1)
        if not (isinstance(one, int | Fraction) and isinstance(other, int | Fraction)):
            return NotImplemented
        (a, b), (c, d) = one.as_integer_ratio(), other.as_integer_ratio()
        result = operation(a * d, c * b, b * d)
        return Fraction(result, b * d) if has_unit else result

    setattr(Fraction, f"__{name}__", apply)
    setattr(Fraction, f"__r{name}__", lambda self, other: apply(other, self))


def quotient(one: Any, other: Any) -> Any:
    return one / other if isinstance(one, float) else Fraction(one, other)


give_fractions("add", lambda one, other, _: one + other, True)
give_fractions("sub", lambda one, other, _: one - other, True)
give_fractions("mod", lambda one, other, _: one % other, True)
give_fractions("floordiv", lambda one, other, _: one // other, False)
give_fractions("truediv", lambda one, other, _: quotient(one, other), False)
give_fractions("mul", lambda one, other, unit: quotient(one * other, unit * unit), False)


def comparing(test: Function) -> Function:
    return lambda self, other: test(*self.beside_(other))


for each_name, each_test in {
    "__lt__": lambda one, other: one < other,
    "__le__": lambda one, other: one <= other,
    "__gt__": lambda one, other: one > other,
    "__ge__": lambda one, other: one >= other,
}.items():
    setattr(Fraction, each_name, comparing(each_test))


class UUID(Object):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.fill_(read_uuid(*args, **kwargs))

    def fill_(self, text: str) -> "UUID":
        self.text_, self.hex, self.urn = text, text.replace("-", ""), f"urn:uuid:{text}"
        self.int, self.bytes = int(self.hex, 16), bytes.fromhex(self.hex)
        self.version = int(self.hex[12], 16) if self.hex[16] in "89ab" else None
        return self

    def __str__(self) -> str:
        return self.text_

    def __repr__(self) -> str:
        return f"UUID({self.text_!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UUID) and self.text_ == other.text_

    def __hash__(self) -> Any:
        return hash(self.text_)

    def __lt__(self, other: "UUID") -> bool:
        return self.text_ < other.text_

    def __le__(self, other: "UUID") -> bool:
        return self.text_ <= other.text_

    def marked_(self) -> Any:
        return "UUID", None, self.text_


def uuid_of(text: str) -> UUID:
    return object.__new__(UUID).fill_(text)


def new_uuid() -> UUID:
    """Return a random UUID. The host draws it, and the journal keeps it."""
    return uuid_of(call(0, ":uuid", [], {}, False))


def naming_uuids(function: str) -> Function:
    return lambda namespace, name: uuid_of(named_uuid(function, str(namespace), name))


RECEIVERS.update(UUID=lambda _, text: uuid_of(text), Fraction=lambda _, text: Fraction(text))
