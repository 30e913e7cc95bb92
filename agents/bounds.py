"""Number types for settings. The `zoo` command refuses values outside these bounds."""

from typing import Annotated

Count = Annotated[int, ">= 1"]
Natural = Annotated[int, ">= 0"]
Positive = Annotated[float, "> 0"]
NonNegative = Annotated[float, ">= 0"]
Share = Annotated[float, ">= 0", "<= 1"]
Decay = Annotated[float, ">= 0", "< 1"]
