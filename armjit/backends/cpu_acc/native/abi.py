"""The memory that Python and the native executor and workers share. Offsets are in bytes."""

# The executor's arguments, which head a frame's table.
EXECUTOR_ARGUMENTS = (
    "entries",
    "patches",
    "patch_count",
    "scratch",
    "scratch_bytes",
    "pool",
    "stamps",
    "trials",
)
# Then come three words in which a kernel reports a fault: its call's number from 1, an index and an extent.
FAULT = len(EXECUTOR_ARGUMENTS)
# Then what the executor remembers of its trials: the runs so far, whether it now works alone, and the
# quickest recent run in that way and in the other.
MEMORY = FAULT + 3
HEADER_WORDS = MEMORY + 4

# An entry is five words: function, arguments, first tile, last tile, and whether threads share it.
ENTRY_WORDS = 5
# A patch is three: the address of an argument, which of the caller's arrays it points into, and the offset.
PATCH_WORDS = 3

# A pool keeps what different threads write on different cache lines.
LINE = 128
FUNCTION, ARGUMENTS, SCRATCH, SCRATCH_BYTES, THREADS, CALLERS_CPU = 0, 8, 16, 24, 32, 40
DONE, OWNED, SLEEPERS, SHARES = (LINE * i for i in range(1, 5))
# Each thread has a line from SHARES on: the tiles left in its share, their end, its pool, its number,
# whether it sleeps, and the lock that it sleeps on.
LEFT, END, POOL, NUMBER, ASLEEP, LOCK = 0, 8, 16, 24, 32, 40
