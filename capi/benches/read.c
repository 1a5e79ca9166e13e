/* Times whole reads as `gpudecode bench` does from a file: read FILE... */
#include <arrow/c/abi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "gpudecode.h"

enum { RUNS = 5 };

static double now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static int rising(const void* a, const void* b) {
  return *(const double*)a < *(const double*)b ? -1 : 1;
}

int main(int count, char** paths) {
  gpudecode_backend* backend;
  if (gpudecode_backend_new("cuda", &backend)) return puts(gpudecode_last_error()), 1;
  const gpudecode_options options = {.dictionaries = GPUDECODE_DICTIONARIES_DECODE};
  for (int file = 1; file < count; file++) {
    double times[1 + RUNS];
    for (int run = 0; run <= RUNS; run++) {
      struct ArrowDeviceArrayStream stream;
      struct ArrowDeviceArray batch;
      const double start = now_ms();
      if (gpudecode_open(backend, paths[file], &options, &stream))
        return puts(gpudecode_last_error()), 1;
      if (stream.get_next(&stream, &batch)) return puts(stream.get_last_error(&stream)), 1;
      times[run] = now_ms() - start;
      if (batch.array.release) batch.array.release(&batch.array);
      stream.release(&stream);
    }
    qsort(times + 1, RUNS, sizeof *times, rising);
    printf("%s %.3f ms\n", paths[file], times[1 + RUNS / 2]);
  }
  gpudecode_backend_free(backend);
}
