"""A user's own objects, held so that whatever refers to them can always be pickled and loaded."""

import pickle
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Portable(Generic[T]):
    """In a pickle the value is stored apart, and is loaded only when it is next used.

    Lambdas and a script's functions go by value. One that cannot travel, or whose module is missing where it arrives,
    costs only the answers that need to call it.
    """

    def __init__(self, value: T, name: str) -> None:
        self._value: T | None = value
        self._name, self._pickled, self._obstacle = name, b"", ""

    def get(self) -> T:
        if self._value is None:
            try:
                self._value = pickle.loads(self._pickled)
            except Exception as error:  # loading runs the user's imports, which can fail in any way
                raise ValueError(
                    f"This needs {self._name}, which did not survive pickling: {self._obstacle or repr(error)}. "
                    "Define it in a module that both processes can import, or build the model again here."
                ) from error
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        if self._value is None:
            return vars(self)
        import cloudpickle  # here, as it would slow every import of fastlap

        try:
            return vars(self) | {"_value": None, "_pickled": cloudpickle.dumps(self._value)}
        except Exception as error:
            return vars(self) | {"_value": None, "_obstacle": repr(error)}
