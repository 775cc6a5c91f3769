from typing import Any

type NDArray[Scalar] = Any
type ArrayLike = Any
type DTypeLike = Any
