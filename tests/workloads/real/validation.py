"""pydantic-core, which is Rust behind PyO3, calls a validator that is Python."""

import json

import pydantic
from harness import library, run

cases = library()


class Order(pydantic.BaseModel):
    lines: list[dict[str, float]]

    @pydantic.field_validator("lines")
    @classmethod
    def check(cls, lines):
        cases.checksum()
        return lines


text = json.dumps({"lines": [{"price": number, "count": 2} for number in range(3000)]})


def work():
    Order.model_validate_json(text)


run(work, 1)
