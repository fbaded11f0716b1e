"""Sends progress to the `adrank` logger, which the command line prints on stderr."""

import logging

logger = logging.getLogger("adrank")
say = logger.info
warn = logger.warning
