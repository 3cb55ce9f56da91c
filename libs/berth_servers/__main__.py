"""Fetches every program that the sandbox and the tests need."""

import asyncio
import sys

from berth_model.errors import BerthError
from berth_servers.programs import fetch_all
from berth_servers.tools import fetch_tools

try:
    asyncio.run(fetch_all())
    asyncio.run(fetch_tools())
except BerthError as error:
    sys.exit(str(error))
except KeyboardInterrupt:
    sys.exit(130)
