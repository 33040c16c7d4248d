"""Philox4x32-10 in Python's integers, as its paper defines it."""

_BASE = 2**32


def word(seed: int, stream: int, index: int) -> int:
    """The counter is the block's number and then the stream, and the key is the seed."""
    whole = index // 4 + stream * _BASE**2
    counter, key = [whole // _BASE**i % _BASE for i in range(4)], [seed % _BASE, seed // _BASE]
    for _ in range(10):
        high_0, low_0 = divmod(0xD2511F53 * counter[0], _BASE)
        high_2, low_2 = divmod(0xCD9E8D57 * counter[2], _BASE)
        counter = [high_2 ^ counter[1] ^ key[0], low_2, high_0 ^ counter[3] ^ key[1], low_0]
        key = [(key[0] + 0x9E3779B9) % _BASE, (key[1] + 0xBB67AE85) % _BASE]
    return int(counter[index % 4])
