// Calls a one-thread export whose input is a tensor of f32, and prints its first output.
//
//     serve tuned/host/module.vmfb 1 3 224 224 < input.bin

#include <stdio.h>
#include <stdlib.h>

#include "iree/hal/utils/allocators.h"
#include "iree/runtime/api.h"

enum { MOST_AXES = 8, MOST_PRINTED = 16 };

static void check(iree_status_t status) {
  if (iree_status_is_ok(status)) return;
  iree_status_fprint(stderr, status);
  exit(1);
}

// The device and the allocator are those that the tuner timed.
static iree_runtime_session_t* load(const char* path) {
  iree_allocator_t heap = iree_allocator_system();
  iree_runtime_instance_options_t drivers;
  iree_runtime_instance_options_initialize(&drivers);
  iree_runtime_instance_options_use_all_available_drivers(&drivers);
  iree_runtime_instance_t* instance;
  check(iree_runtime_instance_create(&drivers, heap, &instance));

  iree_hal_device_t* device;
  iree_string_view_t allocator = IREE_SV("caching");
  check(iree_runtime_instance_try_create_default_device(instance, IREE_SV("local-sync"), &device));
  check(iree_hal_configure_allocator_from_specs(1, &allocator, device));

  iree_runtime_session_options_t options;
  iree_runtime_session_options_initialize(&options);
  iree_runtime_session_t* session;
  check(iree_runtime_session_create_with_device(instance, &options, device, heap, &session));
  check(iree_runtime_session_append_bytecode_module_from_file(session, path));
  iree_hal_device_release(device);
  iree_runtime_instance_release(instance);
  return session;
}

static iree_hal_buffer_view_t* read_input(iree_runtime_session_t* session, int rank, char** sizes) {
  iree_hal_dim_t shape[MOST_AXES];
  size_t bytes = sizeof(float);
  for (int axis = 0; axis < rank; ++axis) bytes *= shape[axis] = strtoul(sizes[axis], NULL, 10);
  void* data = malloc(bytes);
  if (!data || fread(data, 1, bytes, stdin) != bytes) {
    check(iree_make_status(IREE_STATUS_INVALID_ARGUMENT, "the input needs %zu bytes", bytes));
  }
  iree_hal_buffer_params_t memory = {.type = IREE_HAL_MEMORY_TYPE_DEVICE_LOCAL,
                                     .usage = IREE_HAL_BUFFER_USAGE_DEFAULT};
  iree_hal_buffer_view_t* input;
  check(iree_hal_buffer_view_allocate_buffer_copy(
      iree_runtime_session_device(session), iree_runtime_session_device_allocator(session), rank,
      shape, IREE_HAL_ELEMENT_TYPE_FLOAT_32, IREE_HAL_ENCODING_TYPE_DENSE_ROW_MAJOR, memory,
      iree_make_const_byte_span(data, bytes), &input));
  free(data);
  return input;
}

int main(int count, char** words) {
  if (count < 2 || count > 2 + MOST_AXES) {
    fprintf(stderr, "usage: serve MODULE SIZE... < INPUT\n");
    return 2;
  }
  iree_runtime_session_t* session = load(words[1]);
  iree_hal_buffer_view_t *input = read_input(session, count - 2, words + 2), *output;

  iree_runtime_call_t call;
  check(iree_runtime_call_initialize_by_name(session, IREE_SV("module.main"), &call));
  check(iree_runtime_call_inputs_push_back_buffer_view(&call, input));
  check(iree_runtime_call_invoke(&call, 0));
  check(iree_runtime_call_outputs_pop_front_buffer_view(&call, &output));
  check(iree_hal_buffer_view_fprint(stdout, output, MOST_PRINTED, iree_allocator_system()));
  putchar('\n');

  iree_hal_buffer_view_release(output);
  iree_hal_buffer_view_release(input);
  iree_runtime_call_deinitialize(&call);
  iree_runtime_session_release(session);
  return 0;
}
