/* gpudecode: Parquet, Arrow IPC and encoded arrays into GPU memory. docs/c.md is the manual. */
#ifndef GPUDECODE_H
#define GPUDECODE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The Arrow C Data and C Device interfaces define these, for example in <arrow/c/abi.h>. */
struct ArrowSchema;
struct ArrowDeviceArray;
struct ArrowDeviceArrayStream;

/* A device with its streams, threads and memory pools. Any thread may use it. */
typedef struct gpudecode_backend gpudecode_backend;

enum gpudecode_dictionaries {
  GPUDECODE_DICTIONARIES_DEFAULT, /* STORED for a file, DECODE for an array. */
  GPUDECODE_DICTIONARIES_STORED,
  GPUDECODE_DICTIONARIES_DECODE,
  GPUDECODE_DICTIONARIES_PRESERVE,
};

enum gpudecode_out_of_range {
  GPUDECODE_OUT_OF_RANGE_DEFAULT, /* ERROR for a file, ZERO for an array. */
  GPUDECODE_OUT_OF_RANGE_ERROR,
  GPUDECODE_OUT_OF_RANGE_ZERO, /* Not for Parquet, where such a code is always an error. */
};

/* Zero is each field's default, and a null pointer stands for all zeros. */
typedef struct gpudecode_options {
  /* For a file: the top-level columns to read, in this order. Null reads all. */
  const char* const* columns;
  size_t column_count;
  /* For a file: the most rows in a batch. Zero decodes it whole, before the call returns. */
  size_t batch_size;
  /* The one CUstream on which you use the results, which must outlive them. Releasing one then
   * frees its memory after that stream's queued work, not after all the context's. Name the default
   * stream as CU_STREAM_LEGACY. */
  void* stream;
  int dictionaries;    /* enum gpudecode_dictionaries */
  int out_of_range;    /* enum gpudecode_out_of_range */
  int forbid_fallback; /* If not zero, work that needs the CPU is an error. */
} gpudecode_options;

/* A function that returns int gives zero, or an errno value and then leaves its outputs alone. */

/* The message of this thread's last failure, until its next one. Empty if there was none. */
const char* gpudecode_last_error(void);

/* `device` is "auto", "cpu", "cuda" or "cuda:N". Null is "auto". */
int gpudecode_backend_new(const char* device, gpudecode_backend** out);

/* `limits` is like "streaming_bytes=268435456,columns=5000"; docs/safety.md has the names. */
int gpudecode_backend_new_with_limits(const char* device, const char* limits,
                                      gpudecode_backend** out);

/* Gives idle memory back to the system. This may wait for all work on the device. */
int gpudecode_backend_release_memory(const gpudecode_backend* backend);

/* Streams and arrays stay valid. Null is ignored. */
void gpudecode_backend_free(gpudecode_backend* backend);

/* Opens a Parquet or Arrow IPC file as a stream of struct arrays, which you release. */
int gpudecode_open(const gpudecode_backend* backend, const char* path,
                   const gpudecode_options* options, struct ArrowDeviceArrayStream* out);

/* Expands the dictionaries and runs of a valid array, whose dictionary codes may be anything. It
 * takes `array` over, also if it fails, and only reads `schema`. You release `out` and
 * `out_schema`. `out_of_range_codes`, unless it is null, gets the number of codes that were read as
 * zero. */
int gpudecode_decode(const gpudecode_backend* backend, struct ArrowDeviceArray* array,
                     const struct ArrowSchema* schema, const gpudecode_options* options,
                     struct ArrowDeviceArray* out, struct ArrowSchema* out_schema,
                     uint64_t* out_of_range_codes);

#ifdef __cplusplus
}
#endif

#endif
