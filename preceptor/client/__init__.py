"""Preceptor's Python client. It imports nothing of the service, so that it loads quickly."""

from preceptor.client.client import Client
from preceptor.client.episodes import Decision
from preceptor.client.transport import Outage, PreceptorError

__all__ = ["Client", "Decision", "Outage", "PreceptorError"]
