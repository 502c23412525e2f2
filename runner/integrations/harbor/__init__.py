"""Harbor's agents in our trials (`agent`), and our sandbox in Harbor's (`native`).

Both stand on `environment`, which is Harbor's `BaseEnvironment` over our sandbox protocol.
"""

from runner.common.extras import require_harbor

require_harbor()

from runner.integrations.harbor.native import NativeEnvironment  # noqa: E402

__all__ = ["NativeEnvironment"]
