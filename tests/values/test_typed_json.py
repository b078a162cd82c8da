"""What the default serializer writes and reads back. No server is needed."""

import dataclasses
import datetime as dt
import enum
import functools
import json
import math
import uuid
import zoneinfo
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, Optional, TypeVar

import attrs
import pydantic
import pytest
import sqlalchemy
from cguard import Json
from cguard._api.serializer import serializer_for
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import orm
from typing_extensions import TypedDict


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Line:
    id: uuid.UUID
    price: Decimal
    colour: Colour = Colour.RED
    parts: "list[Line]" = dataclasses.field(default_factory=list)
    note: Any = None


@dataclasses.dataclass
class SaleLine(Line):
    discount: int = 0


class User(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)

    full_name: str = pydantic.Field(validation_alias="name", serialization_alias="fullName")
    born: dt.date
    visits: int = 0

    @pydantic.computed_field
    def initial(self) -> str:
        return self.full_name[0]


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@pydantic.dataclasses.dataclass
class Stock:
    count: int = pydantic.Field(default=3, ge=0)


@dataclasses.dataclass
class Order:
    buyer: User
    lines: list[Line]


class Row(TypedDict):
    id: int


class Point(NamedTuple):
    x: int
    y: int


T = TypeVar("T")


@dataclasses.dataclass
class Page(Generic[T]):
    items: list[T]
    best: T | None = None


@dataclasses.dataclass
class Owned(Generic[T]):
    owner: User
    thing: T


@dataclasses.dataclass
class Uncompared:
    note: Any = dataclasses.field(compare=False)


class Score(pydantic.BaseModel):
    value: float


class Event(TypedDict):
    on: dt.date
    name: str


@attrs.define
class Shelf:
    is_full: bool
    since: dt.date


class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
    pass


class Mapped(Base):
    __tablename__ = "mapped"

    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


LINE = Line(uuid.UUID(int=7), Decimal("12.50"))
USER = User(name="Ada", born=dt.date(1815, 12, 10))


def returning(annotation):
    def load(): ...

    load.__annotations__ = {"db": "OnlyForTheTypeChecker", "return": annotation}
    return load


def round_trip(annotation, value):
    """Read by another serializer than wrote it, as in another process."""
    data = serializer_for(returning(annotation)).dumps(value)
    json.loads(data, parse_constant=pytest.fail)
    return serializer_for(returning(Annotated[annotation, object()])).loads(data)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Line | None, LINE),
        (Line, dataclasses.replace(LINE, parts=[LINE])),
        (list[Line], [LINE, LINE]),
        ("list[Line] | None", [LINE]),
        (Optional["Line"], LINE),
        (User | None, USER),
        (dict[int, list[User]], {1: [USER]}),
        (User | Login, USER),
        (Stock, Stock()),
        (Order, Order(USER, [LINE])),
        (Decimal, Decimal("0.10")),
        (dt.datetime, dt.datetime(2020, 1, 2, 3, 4, 5, 6)),
        (dt.datetime, dt.datetime(2020, 1, 2, tzinfo=dt.timezone.utc)),
        (dt.date, dt.date(2020, 1, 2)),
        (dt.timedelta, dt.timedelta(days=1, microseconds=1)),
        (uuid.UUID, uuid.UUID(int=1)),
        (Colour, Colour.RED),
        (dict[int, str], {1: "x"}),
        (dict[uuid.UUID, Decimal], {uuid.UUID(int=1): Decimal(1)}),
        (tuple[int, str], (1, "a")),
        (Point, Point(1, 2)),
        (set[int], {1}),
        (bytes, b"\xff"),
        (int, 10**40),
        (Page[Line], Page([LINE])),
        (Owned[Decimal], Owned(USER, LINE.price)),
        (Shelf, Shelf(True, dt.date.min)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_comes_back_as_its_annotation_says(annotation, value):
    assert repr(round_trip(annotation, value)) == repr(value)


NO_ID = Line(None, LINE.price)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Line | None, NO_ID),
        (list[Line], [LINE, NO_ID, None]),
        (list[User], [USER, None]),
        (Page[Line], Page([LINE], NO_ID)),
        (dict[int, str], {1: "x", 2: None}),
        (dict[str, Colour], {"a": Colour.RED, "b": None}),
        (tuple[Decimal, str], (LINE.price, None)),
        (tuple[Decimal, ...], (LINE.price, None, LINE.price)),
        (set[int], {None}),
        (Point, Point(1, None)),
        (Event, {"on": dt.date.min, "name": None}),
        (Shelf, Shelf(1, dt.date.min)),
        (dict[str, float], {"count": 3, "mean": 1.5}),
        (Decimal, 0.5),
    ],
    ids=str,
)
def test_a_part_that_does_not_fit_changes_nothing_else(annotation, value):
    assert repr(round_trip(annotation, value)) == repr(value)


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
def test_numbers_that_json_lacks(number):
    words = 'NaN \\" -Infinity \tnull'
    for annotation, value in [
        (float, number),
        (dict[str, Any], {words: [number, words]}),
        (Line, dataclasses.replace(LINE, note=number)),
        (list[Score], [Score(value=number)]),
        (Decimal, Decimal(number)),
    ]:
        assert repr(round_trip(annotation, value)) == repr(value)
    data = Json().dumps([number, words])
    assert repr(Json().loads(data)) == repr([number, words])
    assert json.loads(data, parse_constant=pytest.fail) == [None if math.isnan(number) else number, words]


def test_a_value_that_did_not_fit_one_annotation_must_fit_the_next():
    data = Json(dict[str, str]).dumps({"id": str(LINE.id), "price": "12.50", "parts": []})
    assert Json(Line).loads(data) == LINE
    for old in (data, Json(Line).dumps(NO_ID)):
        with pytest.raises(Exception, match=r"required|Expected"):
            Json(Event).loads(old)
    assert Json(Line).loads(Json(Line | None).dumps(NO_ID)) == NO_ID


def test_the_bytes_are_what_another_language_would_expect():
    assert json.loads(Json(Line).dumps(LINE)) == {
        "id": "00000000-0000-0000-0000-000000000007",
        "price": "12.50",
        "colour": "red",
        "parts": [],
        "note": None,
    }


def test_a_tuple_may_stand_for_a_list():
    assert round_trip(Sequence[Line], (LINE,)) == [LINE]
    assert round_trip(Line, dataclasses.replace(LINE, note=(1, 2))).note == [1, 2]


def test_a_drivers_rows_may_stand_for_tuples_and_dicts():
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as database:
        query = sqlalchemy.text("SELECT 1 AS id")
        assert round_trip(list[tuple[int]], database.execute(query).all()) == [(1,)]
        assert round_trip(list[Row], database.execute(query).mappings().all()) == [{"id": 1}]


@pytest.mark.parametrize("fold", [0, 1])
def test_a_time_in_the_hour_that_the_clocks_repeat(fold):
    when = dt.datetime(2020, 10, 25, 2, 30, fold=fold, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"))
    assert round_trip(list[dt.datetime], [when])[0].timestamp() == when.timestamp()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "x"]), inner),
    max_leaves=6,
)


@pytest.mark.parametrize(
    "annotation",
    [
        *(Any, int, str, dict, list[int], dict[str, float], Row, Line, User, Iterable[int], Literal["a"]),
        *("Undefined", "not Python", Line | SaleLine, object, Annotated[int, []]),
    ],
    ids=str,
)
@given(value=JSON | st.sampled_from([{"id": 1, "extra": 2}, "\udcff", [1], "1.5"]))
def test_plain_json_comes_back_whatever_the_annotation(annotation, value):
    serializer = serializer_for(returning(annotation))
    assert serializer.loads(serializer.dumps(value)) == value


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (Any, LINE, "Line is not JSON serializable"),
        (dict[str, Any], {"at": dt.date.min}, r"date at \$.at would come back as str"),
        (Iterable[Line], [LINE], "would come back as dict"),
        (Line, SaleLine(LINE.id, LINE.price, discount=5), "SaleLine at . would come back as Line"),
        (Line, Line(dt.date.min, LINE.price), r"Invalid UUID - at `\$.id`"),
        (list[Uncompared], [Uncompared(dt.date.min)], r"date at \$.0.note would come back as str"),
        (Mapped, Mapped(1), "Expected `Mapped`"),
        (Line, dataclasses.replace(LINE, note={1: 2}), "different keys"),
        (Login, Login(password="secret"), r"SecretStr at \$.password would come back changed"),
        ("Undefined", LINE, "'Undefined' is not defined"),
        (Line | SaleLine, LINE, "annotation cannot be used"),
    ],
)
def test_a_value_that_would_change_is_refused_with_the_cause_and_the_remedy(annotation, value, cause):
    with pytest.raises(TypeError, match=f"{cause}.*return annotation.*serializer="):
        serializer_for(returning(annotation)).dumps(value)


@pytest.mark.parametrize("annotation", [Line, User, Row, list[int]])
def test_a_value_of_an_older_shape_cannot_be_read(annotation):
    with pytest.raises(Exception, match=r"required|Expected"):
        Json(annotation).loads(b'{"old":1}')


def test_partials_methods_and_batches_have_their_annotations():
    class Lines:
        def one(self, _) -> Line: ...

        async def many(self, _) -> "dict[str, Line]": ...

    data = Json(Line).dumps(LINE)
    assert serializer_for(functools.partial(Lines().one, 1)).loads(data) == LINE
    assert serializer_for(Lines().many, batch=True).loads(data) == LINE
    for untyped in (lambda: LINE, dict, len):
        assert serializer_for(untyped).loads(data) == json.loads(data)
