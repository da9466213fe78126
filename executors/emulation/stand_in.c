// The smallest library that IREE's runtime loads. Its query gives an address that is written over
// PLACEHOLDER before each load.

static const volatile __UINT64_TYPE__ library = PLACEHOLDER;

void *iree_hal_executable_library_query(void) { return (void *)library; }
