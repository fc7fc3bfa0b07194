"""The memory that Python, the executor, the binder and the workers share."""

# The executor's arguments, which head a frame's table.
EXECUTOR_ARGUMENTS = ("entries", "patches", "patch_count", "pool", "stamps", "trials", "binder")
ENTRIES, PATCHES, PATCH_COUNT, POOL_ADDRESS, STAMPS, TRIALS, BINDER = range(len(EXECUTOR_ARGUMENTS))
# Then come why the run has stopped, and two words that say more.
STATUS = len(EXECUTOR_ARGUMENTS)
# The executor runs the entries from NEXT up to STOP. It has done the first TILE tiles of that one.
NEXT, STOP, TILE = range(STATUS + 3, STATUS + 6)
# The binder's program, where it goes on, and whether the table is right for the last inputs.
INSTRUCTIONS, COUNTER, IS_BOUND = range(TILE + 1, TILE + 4)
# What Python sets for each run: a limit, and the start of its random numbers.
LOOP_TURNS, SEED = range(IS_BOUND + 1, IS_BOUND + 3)
# What the executor remembers of its trials: the runs so far, whether it now works alone, and the quickest
# recent run in that way and in the other.
MEMORY = SEED + 1
HEADER_WORDS = MEMORY + 4

# The statuses, with their further words.
DONE_RUNNING = 0
PAUSED = 1  # so that Python hears Ctrl-C
BAD_INDEX = 2  # the index and the extent
MISSED = 3  # a guard does not hold
NEEDS_MEMORY = 4  # the region's number
TOO_MANY_TURNS = 5  # the loop's number
REBOUND = 6  # the inputs' shapes are not those of the last run
RAISED = 7  # Numba's record of an exception in a user's function

# Each region of the arena has three words.
REGION_ADDRESS, REGION_CAPACITY, REGION_NEED = range(3)

# An entry is one call of a kernel. Its cycles are an estimate, and its scratch bytes are for each thread.
ENTRY_FIELDS = ("function", "arguments", "tiles", "shared", "cycles", "scratch", "scratch_bytes")

# CPython's and NumPy's ABI, in bytes: a tuple's items follow its header, and an array starts with its data
# pointer, its rank and a pointer to its extents.
TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE = (object.__basicsize__ + offset for offset in (0, 8, 16))

# A patch is three: the address of an argument, which of the caller's arrays it points into, and the offset.
PATCH_WORDS = 3

# A pool keeps what different threads write on different cache lines. Offsets are in bytes.
LINE = 128
FUNCTION, ARGUMENTS, SCRATCH, SCRATCH_BYTES, THREADS, CALLERS_CPU = 0, 8, 16, 24, 32, 40
DONE, OWNED, SLEEPERS, SHARES = (LINE * i for i in range(1, 5))
# Each thread has a line from SHARES on: the tiles left in its share, their end, its pool, its number,
# whether it sleeps, and the lock that it sleeps on.
LEFT, END, POOL, NUMBER, ASLEEP, LOCK = 0, 8, 16, 24, 32, 40
