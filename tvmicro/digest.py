"""Short names for contents."""

import hashlib
import json


def _text(part: object) -> str:
    return hashlib.sha256(part).hexdigest() if isinstance(part, bytes) else str(part)


def digest(*parts: object) -> str:
    """Records and firmware that users keep hold these, so the same parts must always give the same one."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_text).encode()).hexdigest()[:16]
