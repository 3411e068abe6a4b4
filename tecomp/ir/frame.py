"""How compiled code meets the runtime.

A compiled procedure is `int64 f(int64 *frame)`. The frame is an array of 8-byte slots: a header, then one slot
for each of `Procedure.params`, in order. A buffer's slot holds its address. An integer or a bool is widened to
64 bits and a float is a double; no parameter is complex. The result is 0, a status below, or the positive site
of a failed check.

Compiled code may call libm, and:

    void *tecomp_allocate(int64 bytes)     aligned to 64; null if there is no memory, or `bytes` is negative
    void tecomp_release(void *block)       null is allowed
    int64 tecomp_now(void)                 the time in nanoseconds
    int64 tecomp_block_size(int64 steps, int64 most, int64 least, int64 others)     the primitive `block_size`
    int64 tecomp_parallel(int64 (*task)(void *closure, int64 begin, int64 end), void *closure, int64 count,
                          int64 nanoseconds)

`tecomp_parallel` covers [0, count) with calls of `task`, and returns a nonzero result of one of them if there
is any. `nanoseconds` estimates the whole work on one thread.
"""

# A failed check leaves its site and its detail here. The first thread to fail claims SITE, which starts as 0.
SITE = 0
DETAIL = 1
# `void callback(int64 *words)`. The first word is 1, and becomes 0 if it succeeds. The second is a position in
# `Program.callbacks`. Then come, for each buffer, its address, its sizes and its strides in elements.
CALLBACK = 2
INTERRUPT = 3  # null, or the address of a word that long loops test: they give up once it is not 0
HEADER = 4

OUT_OF_MEMORY = -1
CALLBACK_FAILED = -2
OTHER_VARIANT = -3  # a variant's answer to a call that is not for it; it has done nothing
NOT_COMPILED = -4  # no variant took the call, and none could be added
INTERRUPTED = -5
DEVICE_FAILED = -6

# A program reaches its function number k through the table `tecomp_function<k>`, of two words: its first variant,
# and `void missing(void *table, int64 *frame)`, which is asked once to add a variant when none takes a call. A variant
# is two words too: the next variant or null, and its procedure.
FUNCTION_TABLE = "tecomp_function{}"

# Code that drives a GPU asks for everything by `void tecomp_device(int64 *words)`. The first word starts as
# DEVICE_FAILED and becomes the status; the second takes an answer; the third is one of these, before its operands.
ALLOCATE = 0  # bytes. The answer is the address
RELEASE = 1  # an address, or 0
DOWNLOAD = 2  # to, from, bytes
# The PTX's hash and address, the kernel's number, whether it has checks, 3 counts of blocks, 3 of threads, the number
# of its parameters, and those. The first is left to be the address of its SITE and DETAIL. The answer is the detail.
LAUNCH = 3
KERNEL = "kernel{}"
