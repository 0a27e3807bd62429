"""The schema only grows, so that clients of every release keep working."""

from pathlib import Path

from support.wire import Request

RELEASED = Path(__file__).with_name("released_schema.txt")


def describe_enum(enum):
    return [f"{enum.full_name} {value.name}={value.number}" for value in enum.values]


def describe_field(field):
    kind = field.message_type or field.enum_type
    many = "[]" if field.default_value == [] else ""
    choice = f"/{field.containing_oneof.name}" if field.containing_oneof else ""
    return f"{field.name}={field.number}:{kind.name if kind else field.type}{many}{choice}"


def describe(schema):
    """A line for each field and enum value, after the name of what it belongs to."""
    lines = [line for enum in schema.enum_types_by_name.values() for line in describe_enum(enum)]
    for message in schema.message_types_by_name.values():
        lines += [line for enum in message.enum_types for line in describe_enum(enum)]
        lines += [f"{message.full_name} {describe_field(field)}" for field in message.fields]
    return lines


def test_every_released_field_and_value_is_unchanged():
    rows = [row.split() for row in RELEASED.read_text().splitlines() if not row.startswith("#")]
    released = {f"{owner} {member}" for owner, *members in rows for member in members}
    assert len(released) > 200
    assert not released - set(describe(Request.DESCRIPTOR.file))
