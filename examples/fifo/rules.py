from postline.views.rules import Reject, Row, Stream, Window, rule


@rule(on="trades")
def fifo(trade: Row, lots: Window[Row], realised: Stream) -> None:
    left = trade.quantity
    for lot in lots:  # Only this account's lots of this symbol, oldest first.
        if left == 0 or (lot.quantity > 0) == (left > 0):
            break
        closed = lot.quantity if abs(lot.quantity) <= abs(left) else -left
        # The last piece of a lot takes what is left of its cost, so rounding loses nothing.
        cost = round(lot.cost * closed / lot.quantity, 2)
        realised.post(trade=trade.id, quantity=closed, profit=closed * trade.price - cost)
        left += closed
        lot.quantity -= closed
        lot.cost -= cost
        if lot.quantity == 0:
            lots.delete(lot)
    if left != 0:  # What closes nothing opens a lot, long or short.
        newest = lots.last()
        lots.insert(number=newest.number + 1 if newest else 1, quantity=left, cost=left * trade.price)


@rule(on="held_splits")
def split(event: Row, lots: Window[Row]) -> None:
    for lot in lots:  # Each keeps its cost and its age.
        shares = lot.quantity * event.new_shares
        if shares % event.old_shares != 0:
            raise Reject(f"lot {lot.number} of {event.account} would be left with part of a share")
        lot.quantity = shares // event.old_shares
