from datetime import timedelta

from postline.views.rules import Row, Stream, Window, rule


@rule(on="attempts")
def card_testing(attempt: Row, declines: Window[Row], alerts: Stream) -> None:
    if not attempt.approved:
        declines.insert(ts=attempt.ts, id=attempt.id)
        return
    # Older declines have already expired.
    if len(declines) >= 3:
        alerts.post(kind="card testing", subject=attempt.card, detail=f"approved after {len(declines)} declines")
    for decline in declines:
        declines.delete(decline)


@rule(on="orders")
def start_timer(order: Row, unshipped: Window[Row]) -> None:
    unshipped.insert(id=order.id, ts=order.ts, due=order.ts + timedelta(days=1))


@rule(on="shipments")
def stop_timer(shipment: Row, unshipped: Window[Row]) -> None:
    waiting = unshipped.get(shipment.order_id)
    if waiting is not None:
        unshipped.delete(waiting)


@rule(on="changes(unshipped)")
def time_out(change: Row, alerts: Stream) -> None:
    if change._op == "expire":
        alerts.post(kind="not shipped", subject=change.id, detail=f"due on {change.due.date()}")
