"""Fetches every program that the sandbox and the tests need."""

import asyncio
import sys

from berth_model.errors import BerthError
from berth_servers.programs import fetch_all

try:
    asyncio.run(fetch_all())
except BerthError as error:
    sys.exit(str(error))
except KeyboardInterrupt:
    sys.exit(130)
