/* Runs a GPU's kernel on the CPU, with a fiber for each thread of a block, and checks all that it does to memory.
 *
 * It finds an access outside an allocation or a shared buffer, a misaligned one, a read of shared memory that nothing
 * wrote, two threads that race, and threads that wait at different barriers or exchanges. */
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { WARP = 32, MOST_THREADS = 1024, STACK = 1 << 18, MOST_REGIONS = 1 << 16, SEVERAL = -1 };
enum State { READY, AT_BARRIER, AT_EXCHANGE, DONE };

/* The last write to an element, and the reads since the last barrier. A phase ends at each barrier and each block. */
typedef struct {
    int32_t write_phase, read_phase;
    int16_t writer, reader;
    int32_t first_read; /* the phase of the first read in this launch */
} Cell;

typedef struct {
    uint64_t address, size;
    char *memory;
    Cell *cells;
} Region;

typedef struct {
    jmp_buf resume;
    enum State state;
    int started;
    int32_t place, given, distance, taken;
} Fiber;

static Region regions[MOST_REGIONS], shared[256];
static int region_count, shared_count;
static Fiber fibers[MOST_THREADS];
static jmp_buf scheduler;
static int64_t (*body)(void **);
static void **parameters;
static int32_t thread, phase = 1, block_phase, launch_phase, failed;
static int32_t grid[3], threads[3], block[3];
static char fault[256], spare[64] __attribute__((aligned(64)));

static void *report(const char *what, uint64_t address) {
    if (!*fault)
        snprintf(fault, sizeof fault, "%s, at %#llx, in thread %d of block (%d, %d, %d)", what,
                 (unsigned long long)address, thread, block[0], block[1], block[2]);
    return spare;
}

void emulator_map(uint64_t address, char *memory, uint64_t size) {
    regions[region_count++] = (Region){address, size, memory, NULL};
}

void emulator_unmap(uint64_t address) {
    for (int k = 0; k < region_count; k++)
        if (regions[k].address == address) {
            free(regions[k].cells);
            regions[k] = regions[--region_count];
        }
}

void emulator_share(char *memory, uint64_t size) {
    shared[shared_count++] = (Region){(uint64_t)memory, size, memory, NULL};
}

static Region *find(Region *list, int count, uint64_t address, uint64_t size) {
    static Region *recent[4];
    static int next;
    for (int k = 0; k < 4 + count; k++) {
        Region *each = k < 4 ? recent[k] : list + count + 3 - k;
        if (each < list || each >= list + count || address < each->address) continue;
        if (address + size <= each->address + each->size) return k < 4 ? each : (recent[next++ % 4] = each);
    }
    return NULL;
}

static void *watch(Region *region, uint64_t address, uint64_t size, int writes, int is_shared) {
    if (address % size) return report("a misaligned access", address);
    if (!region->cells) region->cells = calloc(region->size + 1, sizeof(Cell));
    Cell *cell = region->cells + (address - region->address) / size;
    int32_t since = is_shared ? block_phase : launch_phase;
    int is_written = cell->write_phase >= since;
    int meets_write = cell->write_phase < block_phase || (cell->write_phase == phase && cell->writer != thread);
    if (failed) return region->memory + (address - region->address);
    if (is_written && meets_write) return report(writes ? "a race of two writes" : "a race with a write", address);
    if (writes) {
        int in_other_block = !is_shared && cell->first_read >= launch_phase && cell->first_read < block_phase;
        if (in_other_block || (cell->read_phase == phase && cell->reader != thread))
            return report("a race with a read", address);
        cell->write_phase = phase, cell->writer = thread;
    } else {
        if (is_shared && !is_written) return report("a read of shared memory that nothing wrote", address);
        cell->reader = cell->read_phase == phase && cell->reader != thread ? SEVERAL : thread;
        cell->read_phase = phase;
        if (cell->first_read < launch_phase) cell->first_read = phase;
    }
    return region->memory + (address - region->address);
}

/* `kind` is 0 for a read, 1 for a write and 2 for an atomic. Only a pointer of unknown origin may be a thread's own. */
void *emulator_access(char *pointer, int64_t size, int64_t kind, int64_t may_be_own) {
    uint64_t address = (uint64_t)pointer;
    int is_shared = !(address >> 62);
    Region *region = is_shared ? find(shared, shared_count, address, size) : find(regions, region_count, address, size);
    if (!region) return is_shared && may_be_own ? pointer : report("an access out of bounds", address);
    return kind == 2 ? region->memory + (address - region->address) : watch(region, address, size, kind, is_shared);
}

int32_t emulator_tid(int axis) {
    return thread / (axis > 0 ? threads[0] : 1) / (axis > 1 ? threads[1] : 1) % threads[axis];
}
int32_t emulator_ctaid(int axis) { return block[axis]; }
int32_t emulator_nctaid(int axis) { return grid[axis]; }

static void pause_at(enum State state, int32_t place) {
    fibers[thread].state = state, fibers[thread].place = place;
    if (!_setjmp(fibers[thread].resume)) _longjmp(scheduler, 1);
}

void emulator_barrier(int32_t place) { pause_at(AT_BARRIER, place); }

int32_t emulator_exchange(int32_t place, int32_t mask, int32_t value, int32_t distance, int32_t last) {
    if (mask != -1 || last != WARP - 1 || distance >= WARP) report("an exchange that is not among a whole warp", 0);
    fibers[thread].given = value, fibers[thread].distance = distance;
    pause_at(AT_EXCHANGE, place);
    return fibers[thread].taken;
}

static void fiber(void) {
    for (;;) {
        failed |= body(parameters) != 0;
        pause_at(DONE, 0);
    }
}

static void resume(int number) {
    thread = number;
    if (_setjmp(scheduler)) return;
    if (fibers[number].started) _longjmp(fibers[number].resume, 1);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK), context.uc_stack.ss_size = STACK;
    makecontext(&context, fiber, 0);
    fibers[number].started = 1;
    setcontext(&context);
}

/* Whether any of these threads waits in this state. Unless a check has failed, all must then wait at one place. */
static int meet(int first, int end, enum State state) {
    Fiber *one = NULL;
    for (int k = first; k < end; k++)
        if (fibers[k].state == state) one = fibers + k;
    for (int k = first; one && !failed && k < end; k++)
        if (fibers[k].state != state || fibers[k].place != one->place) report("threads that do not meet", 0);
    return one != NULL;
}

static void run_warp(int first, int end) {
    for (;;) {
        for (int k = first; k < end; k++)
            if (fibers[k].state == READY) resume(k);
        if (!meet(first, end, AT_EXCHANGE)) return;
        for (int k = first; k < end; k++) {
            if (fibers[k].state != AT_EXCHANGE) continue;
            int other = k ^ fibers[k].distance;
            if (other >= end) report("an exchange with a thread that does not exist", 0);
            fibers[k].taken = fibers[other].given, fibers[k].state = READY;
        }
    }
}

static void run_block(int count, int meets) {
    block_phase = ++phase;
    for (thread = 0; !meets && thread < count; thread++) failed |= body(parameters) != 0;
    for (int k = 0; meets && k < count; k++) fibers[k].state = READY;
    while (meets) {
        for (int first = 0; first < count; first += WARP) run_warp(first, first + WARP < count ? first + WARP : count);
        meets = meet(0, count, AT_BARRIER), phase++;
        for (int k = 0; k < count; k++)
            if (fibers[k].state == AT_BARRIER) fibers[k].state = READY;
    }
}

/* `shape` has the grid and then the block. Gives the first fault, or no text. */
const char *emulator_launch(int64_t (*kernel)(void **), void (*share)(void), void **given, int32_t *shape, int meets) {
    memcpy(grid, shape, sizeof grid), memcpy(threads, shape + 3, sizeof threads);
    body = kernel, parameters = given, failed = *fault = 0, launch_phase = ++phase;
    share();
    for (block[2] = 0; block[2] < grid[2]; block[2]++)
        for (block[1] = 0; block[1] < grid[1]; block[1]++)
            for (block[0] = 0; block[0] < grid[0] && !*fault; block[0]++)
                run_block(threads[0] * threads[1] * threads[2], meets);
    while (shared_count) free(shared[--shared_count].cells);
    return fault;
}
