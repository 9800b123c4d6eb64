from typing import Any

FINDINGS: dict[str, Any] = {}
