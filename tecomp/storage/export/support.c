/* What an exported kernel needs in place of Python: argument checks, the thread count, and the arrays' layouts.
 *
 * c_source.py puts the kernel's header and cores.c before this text, and its tables and entry points after it.
 */

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#pragma GCC visibility push(hidden)

typedef int64_t compiled(int64_t *frame); /* see ir/frame.py */

extern int64_t tecomp_threads; /* these four are in runtime/pool.ll */
int64_t tecomp_pool_try_stop(void);
void tecomp_pool_forget(void);
void tecomp_pool_resume(void);

enum layout { DENSE, ROWS, GENERAL }; /* each admits all that those before it admit */

struct array {
    char *data;
    const int64_t *shape;
    const int64_t *given_strides;
    int rank, itemsize, alignment, written;
    const int *overwrites; /* the inputs that may be this very array; it ends with -1 */
    int address_slot, layout_slot, sizes_slot, strides_slot; /* in the frame */
    /* The rest is worked out at the call. */
    int64_t strides[MAX_RANK];
    int64_t count;
    uintptr_t low, high; /* its bytes lie in [low, high) */
    void *copy;
};

struct feature {
    unsigned leaf, subleaf, index, bit; /* where `cpuid` reports it */
    unsigned state;                     /* the registers that the system must save, as bits of XCR0 */
};

struct variant {
    const struct variant *next;
    compiled *run;
};

struct function {
    const struct variant *first;
    void (*missing)(void);
};

/* The kernel defines these. */
extern const struct feature features[]; /* ends with a leaf of 0 */
compiled tecomp_bind;                    /* checks the sizes, and solves the variables */
compiled tecomp_run;
static int code_of_refusal(int64_t refusal);
static int code_of_site(int64_t site);

/* The CPU and the threads */

static int has_features(const struct feature *feature) {
#if defined(__x86_64__)
    unsigned found[4], state = 0;
    if (__get_cpuid(1, found, found + 1, found + 2, found + 3) && found[2] & bit_OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(state) : "c"(0) : "edx");
    for (; feature->leaf; feature++) {
        if (!__get_cpuid_count(feature->leaf, feature->subleaf, found, found + 1, found + 2, found + 3)) return 0;
        if (!(found[feature->index] >> feature->bit & 1) || feature->state & ~state) return 0;
    }
#endif
    return !feature->leaf;
}

static long environment_count(const char *name) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : 0;
}

static int set_threads(long count) {
    if (count < 1) return TECOMP_ARGUMENT_ERROR;
    while (!tecomp_pool_try_stop()) sched_yield();
    __atomic_store_n(&tecomp_threads, count < MAX_THREADS ? count : MAX_THREADS, __ATOMIC_RELAXED);
    tecomp_pool_resume();
    return TECOMP_OK;
}

static int runnable;

/* It runs when the library is loaded, and before the constructors of whatever links to it. */
__attribute__((constructor)) static void start(void) {
    runnable = has_features(features);
    if (set_threads(environment_count("TECOMP_NUM_THREADS")) && set_threads(environment_count("OMP_NUM_THREADS")))
        set_threads(usable_cores(""));
    pthread_atfork(NULL, NULL, tecomp_pool_forget);
}

/* Arrays */

static void make_dense(struct array *array) {
    int64_t stride = 1;
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        array->strides[axis] = stride;
        stride *= array->count ? array->shape[axis] : 0;
    }
}

static int measure(struct array *array) {
    if (array->rank && !array->shape) return TECOMP_ARGUMENT_ERROR;
    int64_t bytes = array->itemsize;
    int empty = 0;
    for (int axis = 0; axis < array->rank; axis++) {
        int64_t size = array->shape[axis];
        if (size < 0 || __builtin_mul_overflow(bytes, size ? size : 1, &bytes)) return TECOMP_SHAPE_ERROR;
        empty |= !size;
    }
    array->count = empty ? 0 : bytes / array->itemsize;
    make_dense(array);
    if (empty) return TECOMP_OK;

    uintptr_t address = (uintptr_t)array->data;
    if (!address || address % array->alignment) return TECOMP_ARGUMENT_ERROR;
    array->low = address;
    if (__builtin_add_overflow(address, array->itemsize, &array->high)) return TECOMP_ARGUMENT_ERROR;
    for (int axis = 0; axis < array->rank; axis++) {
        /* The stride of an axis of size 1 means nothing, so it stays dense. */
        if (array->given_strides && array->shape[axis] > 1) array->strides[axis] = array->given_strides[axis];
        int64_t reach;
        uintptr_t *end = array->strides[axis] < 0 ? &array->low : &array->high;
        if (__builtin_mul_overflow(array->strides[axis], (array->shape[axis] - 1) * array->itemsize, &reach) ||
            __builtin_add_overflow(*end, reach, end))
            return TECOMP_ARGUMENT_ERROR;
    }
    return TECOMP_OK;
}

static enum layout layout_of(const struct array *array) {
    int64_t stride = 1;
    for (int axis = array->rank - 1; axis >= 0 && array->count; axis--) {
        if (array->shape[axis] > 1 && array->strides[axis] != stride) return axis == array->rank - 1 ? GENERAL : ROWS;
        stride *= array->shape[axis];
    }
    return DENSE;
}

static int may_overlap(const struct array *a, const struct array *b) {
    return a->count && b->count && a->low < b->high && b->low < a->high;
}

/* Whether each axis steps past all that the axes of smaller strides span, so that no two elements meet. */
static int is_nested(const struct array *array) {
    for (int axis = 0; axis < array->rank && array->count; axis++) {
        if (array->shape[axis] == 1) continue;
        uint64_t step = llabs(array->strides[axis]), span = 0;
        for (int other = 0; other < array->rank; other++) {
            uint64_t other_step = llabs(array->strides[other]);
            if (other != axis && other_step <= step) span += other_step * (array->shape[other] - 1);
        }
        if (step <= span) return 0;
    }
    return 1;
}

static char *gather(const struct array *array, int axis, const char *from, char *to) {
    if (axis == array->rank) return (char *)memcpy(to, from, array->itemsize) + array->itemsize;
    for (int64_t index = 0; index < array->shape[axis]; index++)
        to = gather(array, axis + 1, from + index * array->strides[axis] * array->itemsize, to);
    return to;
}

static int replace_by_copy(struct array *array) {
    array->copy = malloc(array->count * array->itemsize);
    if (!array->copy) return TECOMP_OUT_OF_MEMORY;
    gather(array, 0, array->data, array->copy);
    array->data = array->copy;
    make_dense(array);
    return TECOMP_OK;
}

static int in_place(const struct array *output, const struct array *other, int number) {
    const int *allowed = output->overwrites;
    while (*allowed >= 0 && *allowed != number) allowed++;
    if (*allowed < 0 || output->data != other->data) return 0;
    for (int axis = 0; axis < output->rank; axis++)
        if (output->shape[axis] != other->shape[axis] || output->strides[axis] != other->strides[axis]) return 0;
    return 1;
}

/* Compiled code assumes that nothing else shares memory with an array that it writes. */
static int separate(struct array *arrays) {
    for (struct array *output = arrays; output < arrays + ARRAYS; output++) {
        if (!output->written) continue;
        if (!is_nested(output)) return TECOMP_ARGUMENT_ERROR;
        for (struct array *other = arrays; other < arrays + ARRAYS; other++) {
            if (other == output || other->copy || !may_overlap(output, other)) continue;
            if (in_place(output, other, other - arrays)) continue;
            int code = other->written ? TECOMP_ARGUMENT_ERROR : replace_by_copy(other);
            if (code) return code;
        }
    }
    return TECOMP_OK;
}

/* The call */

static inline int64_t float_slot(double value) {
    int64_t slot;
    memcpy(&slot, &value, sizeof slot);
    return slot;
}

static int64_t check(const struct array *arrays, int64_t *frame) {
    frame[ITSELF_SLOT] = (intptr_t)frame;
    for (const struct array *array = arrays; array < arrays + ARRAYS; array++)
        for (int axis = 0; axis < array->rank; axis++) frame[array->sizes_slot + axis] = array->shape[axis];
    return tecomp_bind(frame);
}

/* All arrays take the one layout that admits them all, which keeps the variants few. */
static int launch(const struct array *arrays, int64_t *frame) {
    enum layout layout = DENSE;
    for (const struct array *array = arrays; array < arrays + ARRAYS; array++)
        if (layout_of(array) > layout) layout = layout_of(array);
    for (const struct array *array = arrays; array < arrays + ARRAYS; array++) {
        frame[array->address_slot] = (intptr_t)array->data;
        frame[array->layout_slot] =
            layout == DENSE ? DENSE_CODE : layout == ROWS && array->rank ? array->rank - 1 : GENERAL_CODE;
        for (int axis = 0; axis < array->rank; axis++) frame[array->strides_slot + axis] = array->strides[axis];
    }
    int64_t status = tecomp_run(frame);
    return status == 0 ? TECOMP_OK : status < 0 ? TECOMP_OUT_OF_MEMORY : code_of_site(status);
}

/* The frame holds the scalars, and zeros. */
static int call(struct array *arrays, int64_t *frame) {
    int code = runnable ? TECOMP_OK : TECOMP_LIBRARY_ERROR;
    for (int number = 0; number < ARRAYS && !code; number++) code = measure(&arrays[number]);
    if (!code) code = code_of_refusal(check(arrays, frame));
    if (!code) code = separate(arrays);
    if (!code) code = launch(arrays, frame);
    for (int number = 0; number < ARRAYS; number++) free(arrays[number].copy);
    return code;
}
