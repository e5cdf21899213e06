"""The link to the stage that started this process: a job on standard input, messages on a pipe.

Experiments run a frozen copy of this package. See PYTHON_PROTOCOL_VERSION before changing a job or message.
"""

import json
import os
from typing import Any

# Libraries print to standard output, so messages have a descriptor of their own.
MESSAGES_FD = 3

Job = dict[str, Any]


class RefusalError(Exception):
    """Bad input. Its message names the cause and the remedy."""


def say(kind: str, **fields: object) -> None:
    with os.fdopen(MESSAGES_FD, "w", encoding="utf-8", closefd=False) as pipe:
        pipe.write(json.dumps({"type": kind, **fields}, allow_nan=False) + "\n")
