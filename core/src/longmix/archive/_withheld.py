"""What stands in for the rows of a result that was saved without them."""

from typing import Any, NoReturn

from longmix.errors import LongmixError


class Withheld:
    """Refuses every use, so that nothing is ever computed from rows that are not there."""

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise LongmixError(
            "This needs the rows of the fit, and it was saved without them (data=False). Use the "
            "original fit, or one saved with data=True."
        )

    __array__ = __array_ufunc__ = __bool__ = __contains__ = __getitem__ = __iter__ = _refuse
    __len__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()

    def __repr__(self) -> str:
        return "WITHHELD"

    def __reduce__(self) -> str:
        return "WITHHELD"


WITHHELD: Any = Withheld()
