// Calls one of Halide's pipelines inside qemu-hexagon, and is all the system that its runtime has.
//
// Standard input is a file that the caller has laid out, and that both sides map at BASE. The
// plugin keeps its count in the first word.

typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;

enum { WRITE = 64, LSEEK = 62, EXIT = 94, MMAP = 222 };
enum { READ_WRITE = 3, SHARED_FIXED = 0x11, PRIVATE_ANONYMOUS = 0x22, FROM_END = 2 };
enum { HEAP_BYTES = 1 << 29, VECTOR_BYTES = 128 };

struct header {
  volatile u64 count;
  u64 packets;
  int code;
  void *arguments[];
};

struct block {
  struct block *below;
  u32 is_free;
};

int pipeline_argv(void **);

static u32 system_call(u32 number, u32 a, u32 b, u32 c, u32 d, u32 e) {
  register u32 n __asm__("r6") = number;
  register u32 r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
  register u32 r3 __asm__("r3") = d, r4 __asm__("r4") = e, r5 __asm__("r5") = 0;
  __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(n), "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5) : "memory");
  return r0;
}

// A pipeline frees in nearly the reverse order, so the heap is a stack with holes.
static char *top, *end;
static struct block *last;

void *malloc(__SIZE_TYPE__ size) {
  u32 whole = (size + 2 * VECTOR_BYTES - 1) & -VECTOR_BYTES;
  if (size > HEAP_BYTES || whole > (u32)(end - top)) return 0;
  struct block *block = (struct block *)top;
  *block = (struct block){last, 0};
  last = block;
  top += whole;
  return (char *)block + VECTOR_BYTES;
}

void free(void *data) {
  if (data) ((struct block *)((char *)data - VECTOR_BYTES))->is_free = 1;
  for (; last && last->is_free; last = last->below) top = (char *)last;
}

void *HAP_request_VTCM(u32 size, u32 in_one_page) { return malloc(size); }
int HAP_release_VTCM(void *data) { return free(data), 0; }
int qurt_hvx_lock(int mode) { return 0; }
int qurt_hvx_unlock(void) { return 0; }
char *getenv(const char *name) { return 0; }
void abort(void) { for (;;) system_call(EXIT, 1, 0, 0, 0, 0); }

void halide_print(void *context, const char *text) {
  for (; *text; ++text) system_call(WRITE, 2, (u32)text, 1, 0, 0);
}

void halide_error(void *context, const char *text) { halide_print(context, text); }

void _start(void) {
  u64 bytes;
  system_call(LSEEK, 0, 0, 0, (u32)&bytes, FROM_END);
  if (system_call(MMAP, BASE, bytes, READ_WRITE, SHARED_FIXED, 0) != BASE) abort();
  top = (char *)system_call(MMAP, 0, HEAP_BYTES, READ_WRITE, PRIVATE_ANONYMOUS, -1);
  end = top + HEAP_BYTES;
  struct header *header = (struct header *)BASE;
  header->count = 0;
  header->code = pipeline_argv(header->arguments);
  header->packets = header->count;
  system_call(EXIT, 0, 0, 0, 0, 0);
}
