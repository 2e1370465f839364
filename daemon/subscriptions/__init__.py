"""Subscriptions: any number of readers follow a window or a stream, each at its own pace.

A subscriber is only a cursor, the last commit that it has. What lies past it is shared and bounded: changed rows in a
window's History, and records or deleted keys in memory or the log. Nothing here ever holds intake back.
"""

from postline.daemon.subscriptions.hub import Change, Subscriptions

__all__ = ["Change", "Subscriptions"]
