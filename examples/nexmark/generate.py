"""Write seeded auction events as JSON Lines, a file for each input: generate.py FOLDER [--events N] [--seed N]"""

import argparse
import json
import random
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

INPUTS = ("side_input", "person", "auction", "bid")
START = datetime(2026, 3, 1, 23, 58, tzinfo=UTC)  # So that even a short run spans two days.
CHANNELS = ("Apple", "Google", "Facebook", "Baidu", "radio", "poster")
PLACES = (("Salem", "OR"), ("Boise", "ID"), ("Fresno", "CA"), ("Tacoma", "WA"), ("Mesa", "AZ"))


def events(count, seed):
    """Pairs of an input and its record, in order of time: a person, three auctions and 46 bids in every 50."""
    rng, ts = random.Random(seed), START

    def recent(latest):
        """An id near the latest, and now and then one that is still to come."""
        return max(0, latest + 1 - int(rng.expovariate(1 / 6)))

    def word():
        return "".join(rng.choices("abcdeé", k=rng.randint(1, 16)))

    for number in range(100):
        yield "side_input", {"id": number, "label": word()}
    for number in range(count):
        person, place = divmod(number, 50)
        auction = 3 * person + min(place, 3)
        ts += timedelta(milliseconds=rng.randint(1, 100))
        if place == 0:
            city, state = rng.choice(PLACES)
            yield "person", {"id": person, "name": f"person {person}", "city": city, "state": state, "ts": ts}
        elif place <= 3:
            seller = recent(person) if rng.random() < 0.6 else person // 20 * 20
            terms = {"seller": seller, "category": rng.randint(10, 14), "reserve": rng.randint(1, 10_000)}
            expires = ts + timedelta(seconds=rng.randint(1, 20))
            yield "auction", {"id": auction, "item": word(), **terms, "ts": ts, "expires": expires}
        else:
            tracking = f"&channel_id={rng.randrange(1000)}&page=2" if rng.random() < 0.7 else ""
            url = f"https://example.com/{word()}/{word()}/{word()}/item?query=1{tracking}"
            offer = {
                "auction": recent(auction),
                "bidder": recent(person),
                "price": 10 * round(1.5 ** rng.randint(5, 40)),
            }
            yield "bid", offer | {"channel": rng.choice(CHANNELS), "url": url, "extra": word(), "ts": ts}


def write(folder, count, seed):
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.jsonl").open("w")) for name in INPUTS}
        for name, record in events(count, seed):
            print(json.dumps(record, default=datetime.isoformat), file=files[name])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    write(arguments.folder, arguments.events, arguments.seed)
