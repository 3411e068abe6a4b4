/* The C interface of $library, a kernel exported by tecomp. */

#ifndef TECOMP_${name}_H
#define TECOMP_${name}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef TECOMP_CODES
#define TECOMP_CODES
enum {
    TECOMP_OK = 0,
    TECOMP_SHAPE_ERROR = 1,    /* a size is wrong or negative, a divisor is zero, or a requirement is unmet */
    TECOMP_ARGUMENT_ERROR = 2, /* a pointer is null or misaligned, or outputs overlap */
    TECOMP_BOUNDS_ERROR = 3,   /* a formula reaches outside a tensor */
    TECOMP_LIBRARY_ERROR = 4,  /* this CPU lacks an instruction that the code uses */
    TECOMP_OUT_OF_MEMORY = 5
};
#endif

#define ${name}_FORMAT_VERSION $version

/* Runs the kernel, and returns one of the codes above. Any number of threads may call it at once.
 *
$arguments
 *
 * An array is the address of its first element, its sizes, and its strides in elements. Strides may be negative, and
 * an input's may be zero; null strides mean row-major order with no gaps. The caller allocates the outputs, whose
 * address ranges must not meet. An input may overlap an output: it is copied first where that matters.
 *
 * A refused call writes nothing. After a bad index read from an array, or a lack of memory, outputs may have changed.
 */
int ${name}_run($parameters);

/* The default is TECOMP_NUM_THREADS, else OMP_NUM_THREADS, else the number of cores that the process may use. */
int ${name}_set_num_threads(int count);

/* The format version of the library that was loaded. */
int ${name}_format_version(void);

#ifdef __cplusplus
}
#endif

#endif
