"""Damage as disks and wires do it, to bytes, and as people do it, to words."""

import re

_BYTES = [bytes([each]) for each in b'\x00\x01\x7f\x80\xff\xc3\xed"\\{}[],:\r\n-.eE9 '] + [
    *(b"\xff" * 4, b"\x7f\xff\xff\xff", b"\xff" * 9 + b"\x01", b"\xfe" + b"\xff" * 8 + b"\x01", bytes(8)),
    *(b"\\ud800", b"\\u0000", b"null", b"1e999999999999", b"9" * 45, b"\xef\xbb\xbf", b"\xdd\xff\xff\xff\xff"),
]
_SIGNS = "( ) [ ] { } , ; . * = - / % ' \" $$ ${ -- /* || :: | -> NULL NOT é \0 \n"
_NUMBERS = ["0", "-1", "1.5", "1e400", "nan", "true", "[]", "{}", "9" * 19, "9" * 40, "9" * 5000]
_TEXTS = ["", " ", "\\u0000", "[", "{", "{x}", "%", "a://[:", "a:99999", ".", "*", "é", "x" * 300]
_WORDS = [*_SIGNS.split(" "), *_NUMBERS, "x" * 300]
_WORD = re.compile(r"\w+|\"[^\"\n]*\"|'[^'\n]*'|\s+|.", re.S)


def mangled_bytes(random, sample):
    data = bytearray(sample)
    for _ in range(random.choice([1, 1, 2, 3, 8])):
        start, other = random.randrange(len(data) + 1), random.randrange(len(data) + 1)
        stop, odd = start + random.choice([1, 1, 2, 4, 16]), random.choice(_BYTES)
        match random.randrange(10):
            case 0 | 1 | 2:
                data[start : start + 1] = random.randbytes(1)
            case 3 | 4:
                data[start : start + len(odd)] = odd
            case 5:
                data[start:start] = odd
            case 6:
                del data[start:stop]
            case 7:
                data[start:stop] = data[other : other + 24]
            case 8:
                data[start:stop] *= random.choice([2, 70, 3000])
            case 9:
                del data[max(start, other) :]
    return bytes(data)


def _alike(random, word, words):
    """One of the same kind, which is likely to get past the syntax."""
    if len(word) > 1 and (quote := word[0]) in "\"'":
        at = random.choice([1, random.randrange(1, len(word))])
        return word[:at] + random.choice(_TEXTS) + random.choice([word[at:], quote])
    if word.isdecimal():
        return random.choice(_NUMBERS)
    return random.choice([each for each in words if each.isidentifier() and each.isupper() == word.isupper()] or [word])


def mangled_words(random, sample):
    if random.randrange(10) == 0:
        return mangled_bytes(random, sample)
    words = _WORD.findall(sample.decode())
    places = [place for place, word in enumerate(words) if not word.isspace()]
    values = [place for place in places if words[place][0].isalnum() or len(words[place]) > 1]
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        place, other = random.choice(random.choice([places, values, values])), random.choice(places)
        match random.randrange(16):
            case 0:
                words[place] = ""
            case 1 | 2:
                words[place] = words[other]
            case 3 | 4:
                words[place] = random.choice(_WORDS)
            case 5:
                words[place] += " " + "".join(words[other : other + random.randrange(1, 12)])
            case 6:
                words[place] = "".join(words[place : place + random.randrange(1, 7)])[:99] * random.choice([2, 30, 600])
            case 7:
                words[place] = "(" * (depth := random.choice([1, 20, 2000])) + words[place] + ")" * depth
            case _:
                words[place] = _alike(random, words[place], words)
    return "".join(words).encode()
