"""Two ranks on a NIC that obeys the memlock limit, and so leaves a channel only small rings."""

import resource

from rank_cases import OTHER, RANK, content, main, noise, on, open_channel

from gdrdemo.base.sizes import KIB


def case_every_size_crosses_the_smallest_rings():
    rings = set()
    for limit in (256 * KIB, 128 * KIB, 64 * KIB):
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, limit))
        with open_channel(link="verbs") as channel:
            rings.add(channel._peers[OTHER]._ring_bytes)
            for where in ("host", "gpu"):
                for size in (1, 208, 209, 256, 257, 5000, 100_001):
                    outgoing, incoming = on(where, noise(size, RANK)), on(where, noise(size, 2))
                    channel.sendrecv(outgoing, OTHER, incoming, OTHER)
                    assert (content(incoming) == noise(size, OTHER)).all(), (limit, where, size)
    assert min(rings) == 16 * KIB, rings


if __name__ == "__main__":
    main(dict(globals()))
