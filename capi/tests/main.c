/* Uses the library as a C program would: main DEVICE FILE, with the file that run.sh writes. */
#include <arrow/c/abi.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpudecode.h"

#define CHECK(condition)                                                                 \
  if (!(condition)) {                                                                    \
    fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, gpudecode_last_error()); \
    exit(1);                                                                             \
  }

enum { ROWS = 10000 };

static void errors_have_a_code_and_a_message(const gpudecode_backend* backend, const char* path) {
  gpudecode_backend* other = NULL;
  CHECK(gpudecode_backend_new("abacus", &other) == EINVAL && !other);
  CHECK(gpudecode_backend_new("cuda:999", &other) == ENODEV);
  struct ArrowDeviceArrayStream stream;
  CHECK(gpudecode_open(backend, "/no/such/file", NULL, &stream) == ENOENT);
  CHECK(strstr(gpudecode_last_error(), "/no/such/file"));
  CHECK(gpudecode_open(NULL, path, NULL, &stream) == EINVAL);
  CHECK(gpudecode_open(backend, NULL, NULL, &stream) == EINVAL);
  CHECK(gpudecode_open(backend, path, &(gpudecode_options){.dictionaries = -1}, &stream) == EINVAL);
  const char* missing[] = {"absent"};
  CHECK(gpudecode_open(backend, path, &(gpudecode_options){.columns = missing, .column_count = 1},
                       &stream) == EINVAL);
  CHECK(strstr(gpudecode_last_error(), "absent"));

  CHECK(gpudecode_backend_new_with_limits("cpu", "rows=1", &other) == EINVAL);
  CHECK(gpudecode_backend_new_with_limits("cpu", "columns=1", &other) == 0);
  CHECK(gpudecode_open(other, path, NULL, &stream) == ENOMEM);
  CHECK(strstr(gpudecode_last_error(), "`columns`"));
  gpudecode_backend_free(other);
  CHECK(gpudecode_backend_release_memory(backend) == 0);
}

/* Row `i` has the id `i`, unless that is a multiple of 7. */
static void check_ids(const struct ArrowArray* ids, int64_t first, ArrowDeviceType device) {
  int64_t nulls = 0;
  for (int64_t row = 0; row < ids->length; row++) {
    nulls += (first + row) % 7 == 0;
    if (device == ARROW_DEVICE_CUDA) continue;
    const int64_t at = ids->offset + row;
    const int is_valid = ((const uint8_t*)ids->buffers[0])[at / 8] >> at % 8 & 1;
    CHECK(is_valid == ((first + row) % 7 != 0));
    CHECK(!is_valid || ((const int64_t*)ids->buffers[1])[at] == first + row);
  }
  CHECK(ids->null_count == nulls);
}

static void children_outlive_their_batch_and_stream(const char* device, const char* path,
                                                    size_t batch_size) {
  gpudecode_backend* backend;
  CHECK(gpudecode_backend_new(device, &backend) == 0);
  const char* columns[] = {"city", "id"};
  struct ArrowDeviceArrayStream stream;
  CHECK(gpudecode_open(
            backend, path,
            &(gpudecode_options){.columns = columns, .column_count = 2, .batch_size = batch_size},
            &stream) == 0);
  gpudecode_backend_free(backend);

  struct ArrowSchema schema;
  CHECK(stream.get_schema(&stream, &schema) == 0 && schema.n_children == 2);
  CHECK(!strcmp(schema.children[0]->name, "city") && !strcmp(schema.children[1]->format, "l"));
  schema.release(&schema);

  struct ArrowArray ids[4];
  int count = 0;
  const ArrowDeviceType type = stream.device_type;
  for (;; count++) {
    struct ArrowDeviceArray batch;
    CHECK(stream.get_next(&stream, &batch) == 0);
    if (!batch.array.release) break;
    CHECK(count < 4 && batch.device_type == type &&
          !batch.sync_event == (type != ARROW_DEVICE_CUDA));
    ids[count] = *batch.array.children[1];
    batch.array.children[1]->release = NULL;
    batch.array.release(&batch.array);
    CHECK(!batch.array.release);
  }
  stream.release(&stream);
  CHECK(!stream.release && count == (batch_size ? 4 : 1));
  int64_t rows = 0;
  for (int i = 0; i < count; i++) {
    check_ids(ids + i, rows, type);
    rows += ids[i].length;
    ids[i].release(ids + i);
  }
  CHECK(rows == ROWS);
}

static int released;
static void release_array(struct ArrowArray* array) { array->release = NULL, released++; }
static void release_schema(struct ArrowSchema* schema) { schema->release = NULL; }

static void a_code_without_an_entry_is_zero_or_an_error(const gpudecode_backend* backend) {
  const void *codes[] = {NULL, (const int8_t[]){1, 9, 0}},
             *entries[] = {NULL, (const int32_t[]){70, 80}};
  struct ArrowSchema values_schema = {.format = "i", .name = "", .release = release_schema};
  struct ArrowSchema schema = {
      .format = "c", .name = "n", .dictionary = &values_schema, .release = release_schema};
  struct ArrowArray values = {
      .length = 2, .n_buffers = 2, .buffers = entries, .release = release_array};
  const struct ArrowDeviceArray input = {.array = {.length = 3,
                                                   .n_buffers = 2,
                                                   .buffers = codes,
                                                   .dictionary = &values,
                                                   .release = release_array},
                                         .device_id = -1,
                                         .device_type = ARROW_DEVICE_CPU};

  struct ArrowDeviceArray array = input, out;
  struct ArrowSchema out_schema;
  uint64_t out_of_range;
  CHECK(gpudecode_decode(backend, &array, &schema, NULL, &out, &out_schema, &out_of_range) == 0);
  CHECK(!array.array.release && out_of_range == 1 && !strcmp(out_schema.format, "i"));
  CHECK(out.device_type == ARROW_DEVICE_CUDA ||
        !memcmp(out.array.buffers[1], (const int32_t[]){80, 0, 70}, 12));
  out.array.release(&out.array), out_schema.release(&out_schema);

  array = input;
  const gpudecode_options strict = {.out_of_range = GPUDECODE_OUT_OF_RANGE_ERROR};
  CHECK(gpudecode_decode(backend, &array, &schema, &strict, &out, &out_schema, NULL) == EINVAL);
  CHECK(released == 2);
}

/* LeakSanitizer judges this. */
static void many_exports_and_releases(const gpudecode_backend* backend, const char* path) {
  struct ArrowDeviceArrayStream stream;
  CHECK(gpudecode_open(backend, path, &(gpudecode_options){.batch_size = 1}, &stream) == 0);
  for (int round = 0; round < ROWS; round++) {
    struct ArrowDeviceArray batch;
    CHECK(stream.get_next(&stream, &batch) == 0 && batch.array.length == 1);
    batch.array.release(&batch.array);
  }
  stream.release(&stream);
}

int main(int count, char** arguments) {
  gpudecode_backend* backend;
  CHECK(count == 3 && !*gpudecode_last_error() &&
        gpudecode_backend_new(arguments[1], &backend) == 0);
  errors_have_a_code_and_a_message(backend, arguments[2]);
  children_outlive_their_batch_and_stream(arguments[1], arguments[2], 0);
  children_outlive_their_batch_and_stream(arguments[1], arguments[2], 3001);
  a_code_without_an_entry_is_zero_or_an_error(backend);
  many_exports_and_releases(backend, arguments[2]);
  gpudecode_backend_free(backend);
  printf("the C interface works on %s\n", arguments[1]);
}
